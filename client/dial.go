package client

import (
	"context"
	"io"
	"net"
	"sync"
)

const sendBytes = 512 << 10

var sendBuffers = sync.Pool{New: func() any { return new([sendBytes]byte) }}

// A bulkConn sends a body in large writes. The transport would write 32 KiB at a
// time, and waking the server for each write costs more than copying the bytes.
type bulkConn struct{ net.Conn }

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: probeWait}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return bulkConn{conn}, nil
}

func (c bulkConn) ReadFrom(r io.Reader) (int64, error) {
	buffer := sendBuffers.Get().(*[sendBytes]byte)
	defer sendBuffers.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{c.Conn}, r, buffer[:])
}
