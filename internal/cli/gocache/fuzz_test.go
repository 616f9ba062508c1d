package gocache

import (
	"bufio"
	"bytes"
	"io"
	"testing"
)

func FuzzRequests(f *testing.F) {
	f.Add([]byte(`{"ID":1,"Command":"put","ActionID":"YQ==","BodySize":3}` + "\n\n\"YWJj\"\n" + `{"ID":2,"Command":"close"}` + "\n"))
	f.Fuzz(func(t *testing.T, input []byte) {
		c := &session{in: bufio.NewReaderSize(bytes.NewReader(input), maxLine)}
		for n := 0; ; n++ {
			if _, err := c.next(); err != nil {
				break
			} else if n > len(input) {
				t.Fatal("more requests than bytes")
			}
		}
		in := bufio.NewReaderSize(bytes.NewReader(input), 16)
		body, err := io.ReadAll(&quoted{in: in})
		rest, _ := io.ReadAll(in)
		if want, after, closed := bytes.Cut(input, []byte(`"`)); closed != (err == nil) || !bytes.Equal(body, want) || !bytes.Equal(rest, after) {
			t.Fatalf("the body is %q, and %q is left: %v", body, rest, err)
		}
	})
}
