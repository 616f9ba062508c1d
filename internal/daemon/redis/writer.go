package redis

import (
	"bufio"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/artifactd/artifactd/internal/access/limit"
	"github.com/artifactd/artifactd/internal/format/wire"
)

// A writer writes replies. A write error is kept by the buffer, and ends the session at its next read.
type writer struct {
	*bufio.Writer
	conn  net.Conn // under the buffer
	resp3 bool
}

func (w *writer) line(parts ...string) {
	for _, part := range parts {
		_, _ = w.WriteString(part)
	}
	_, _ = w.WriteString("\r\n")
}

func appendNumber(line []byte, kind byte, n int64) []byte {
	return append(strconv.AppendInt(append(line, kind), n, 10), '\r', '\n')
}

func (w *writer) number(kind byte, n int64) {
	_, _ = w.Write(appendNumber(w.AvailableBuffer(), kind, n))
}

func (w *writer) ok()             { w.line("+OK") }
func (w *writer) integer(n int64) { w.number(':', n) }
func (w *writer) array(n int)     { w.number('*', int64(n)) }

func (w *writer) error(message string) {
	w.line("-", strings.NewReplacer("\r", " ", "\n", " ").Replace(message))
}

func (w *writer) boolean(b bool) {
	if b {
		w.integer(1)
	} else {
		w.integer(0)
	}
}

func (w *writer) null() {
	if w.resp3 {
		w.line("_")
	} else {
		w.line("$-1")
	}
}

// pairs starts a map of n keys, each followed by its value.
func (w *writer) pairs(n int) {
	if w.resp3 {
		w.number('%', int64(n))
	} else {
		w.array(2 * n)
	}
}

func (w *writer) text(texts ...string) {
	for _, text := range texts {
		w.number('$', int64(len(text)))
		w.line(text)
	}
}

// stream writes size bytes of content as a string. After an error the reply is
// cut short, and the connection must be closed.
func (w *writer) stream(content io.Reader, size int64) error {
	if size > int64(w.Size()) {
		if err := w.Flush(); err != nil {
			return err
		}
		return wire.Send(&frame{w.conn, appendNumber(w.AvailableBuffer(), '$', size), size}, content, size)
	}
	w.number('$', size)
	if err := wire.Send(w.Writer, content, size); err != nil {
		return err
	}
	w.line()
	return nil
}

// A frame writes a long string directly to the connection, with its length and final CRLF in the same packets.
type frame struct {
	conn net.Conn
	head []byte
	left int64
}

func (f *frame) Write(p []byte) (int, error) {
	parts := net.Buffers{f.head, p}
	f.head, f.left = nil, f.left-int64(len(p))
	if f.left == 0 {
		parts = append(parts, []byte("\r\n"))
	}
	return len(p), limit.WriteBuffers(f.conn, parts)
}
