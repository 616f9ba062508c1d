package redis

import (
	"bufio"
	"bytes"
	"slices"
	"testing"
)

// readCommands returns the commands before the first error.
func readCommands(input []byte) (all [][]string) {
	r := reader{Reader: bufio.NewReaderSize(bytes.NewReader(input), bufferSize), keep: func(int64) error { return nil }}
	for r.begin() == nil {
		var args []string
		for r.left > 0 {
			arg, err := r.text()
			if err != nil {
				return all
			}
			args = append(args, arg)
		}
		all = append(all, args)
	}
	return all
}

func FuzzReader(f *testing.F) {
	f.Add([]byte("*5\r\n$3\r\nSET\r\n$1\r\nk\r\n$2\r\n\r\n\r\n$2\r\nEX\r\n$2\r\n10\r\n*0\r\nGET k\r\n"))
	f.Add([]byte("NX PXAT 4611686018427387904\n*1\r\n$536870912\r\nx"))
	f.Fuzz(func(t *testing.T, input []byte) {
		all := readCommands(input)
		var written bytes.Buffer
		w := writer{Writer: bufio.NewWriter(&written)}
		for _, args := range all {
			w.array(len(args))
			w.text(args...)
			if options, err := parseSetOptions(args); err == nil && (options.IfAbsent && options.IfPresent || options.TTL.For < 0 || options.TTL.Until < 0) {
				t.Fatalf("%q gives the options %+v", args, options)
			}
		}
		_ = w.Flush()
		if again := readCommands(written.Bytes()); !slices.EqualFunc(all, again, slices.Equal) {
			t.Fatalf("%q reads back as %q", all, again)
		}
	})
}
