package isolate

import (
	"bytes"
	"io"
	"sync"
)

const keptOutputBytes = 400

// A tail keeps the end of what a child prints, which often says why it aborted.
type tail struct {
	copyTo io.Writer
	mu     sync.Mutex
	text   []byte
}

func (t *tail) Write(p []byte) (int, error) {
	if t.copyTo != nil {
		_, _ = t.copyTo.Write(p) // a kernel must not fail because its output is unwanted
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(len(t.text)-keptOutputBytes, 0):]
	return len(p), nil
}

func (t *tail) reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(bytes.TrimSpace(t.text))
}
