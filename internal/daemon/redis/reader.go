package redis

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

const (
	maxValue     = 512 << 20 // as in Redis
	maxArguments = 1 << 16
	maxText      = 64 << 10 // an argument other than a value
	maxTexts     = 4 << 20  // all those of one command
	textOverhead = 32       // the memory of an argument besides its bytes
)

// A protocolError is input after which the start of the next command is unknown.
type protocolError string

func (e protocolError) Error() string { return string(e) }

// A reader gives commands one argument at a time, so that a value is never held whole.
type reader struct {
	*bufio.Reader
	keep   func(bytes int64) error // counts memory that the current command holds
	left   int                     // arguments of the current command
	spent  int64                   // its bytes that have been read as text
	inline []string                // its arguments, if it came as one line
}

// begin starts on the next command, which may be empty.
func (r *reader) begin() error {
	r.left, r.spent, r.inline = 0, 0, nil
	line, err := r.line()
	if err != nil {
		return err
	}
	if bytes.HasPrefix(line, []byte("*")) {
		count, err := parseLength(line[1:], maxArguments, "number of arguments")
		r.left = int(count)
		return err
	}
	// A web page can make a browser post commands to any port.
	if bytes.Contains(line, []byte(" HTTP/")) {
		return protocolError("this port speaks Redis, not HTTP")
	}
	if bytes.ContainsAny(line, `"'`) {
		return protocolError("an inline command cannot have quotes")
	}
	r.inline = strings.Fields(string(line))
	r.left = len(r.inline)
	return nil
}

func (r *reader) line() ([]byte, error) {
	line, err := r.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return nil, protocolError(fmt.Sprintf("a line has over %d bytes", r.Size()))
	}
	return bytes.TrimRight(line, "\r\n"), err
}

func parseLength(digits []byte, limit int64, what string) (int64, error) {
	n, err := strconv.ParseInt(string(digits), 10, 64)
	if err != nil || n < 0 || n > limit {
		return 0, protocolError(fmt.Sprintf("the %s must be from 0 to %d, not %.24q", what, limit, digits))
	}
	return n, nil
}

// stream hands the next argument to take, and discards what take does not read.
func (r *reader) stream(take func(content io.Reader, size int64) error) error {
	r.left--
	if r.inline != nil {
		word := r.inline[len(r.inline)-1-r.left]
		return take(strings.NewReader(word), int64(len(word)))
	}
	line, err := r.line()
	if err != nil {
		return err
	}
	if !bytes.HasPrefix(line, []byte("$")) {
		return protocolError(fmt.Sprintf("expected '$', got %.1q", line))
	}
	size, err := parseLength(line[1:], maxValue, "length of an argument")
	if err != nil {
		return err
	}
	content := &io.LimitedReader{R: r.Reader, N: size}
	taken := take(content, size)
	if _, err := r.Discard(int(content.N)); err != nil {
		return err
	}
	end, err := r.Peek(2)
	if err != nil {
		return err
	}
	if string(end) != "\r\n" {
		return protocolError("an argument is longer than it says")
	}
	_, _ = r.Discard(len(end)) // they are in the buffer
	return taken
}

// text returns the next argument.
func (r *reader) text() (text string, err error) {
	err = r.stream(func(content io.Reader, size int64) error {
		r.spent += size
		if size > maxText || r.spent > maxTexts {
			return errorf("apart from a value, an argument has at most %d bytes, and a command %d", maxText, maxTexts)
		}
		if err := r.keep(size + textOverhead); err != nil {
			return notWritten(err)
		}
		raw := make([]byte, size)
		_, err := io.ReadFull(content, raw)
		text = string(raw)
		return err
	})
	return text, err
}

// skip discards the rest of the command.
func (r *reader) skip() (err error) {
	for r.left > 0 && err == nil {
		err = r.stream(func(io.Reader, int64) error { return nil })
	}
	return err
}
