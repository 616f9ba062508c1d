package chunks

import (
	"io"
	"sync"
)

// Pipe returns what write writes, and then its error. Closing the reader ends write, and waits for it.
func Pipe(write func(io.Writer) error) io.ReadCloser {
	r, w := io.Pipe()
	p := &pipe{PipeReader: r}
	p.writer.Go(func() { w.CloseWithError(write(w)) })
	return p
}

type pipe struct {
	*io.PipeReader
	writer sync.WaitGroup
}

func (p *pipe) Close() error {
	defer p.writer.Wait()
	return p.PipeReader.Close()
}
