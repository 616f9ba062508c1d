package limit

import "net"

// spareConnections are accepted past the limit, so that clients who fill a
// port cannot shut out other nodes and health checks, and so that they can be sent an error.
const spareConnections = 512

// Listen limits the connections of a listener, each of which is a [Client].
func (l *Limiter) Listen(inner *net.TCPListener) net.Listener {
	return &listener{inner, l, newPool(int64(l.Connections), l.grace()), newPool(spareConnections, l.grace())}
}

type listener struct {
	*net.TCPListener
	limiter        *Limiter
	regular, spare *pool
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		raw, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		for _, port := range []*pool{l.regular, l.spare} {
			c := &Client{Conn: raw, tcp: raw, limiter: l.limiter, port: port, OverLimit: port == l.spare}
			c.End()
			if taken, _ := port.try(c, 1); taken {
				limitUnsent(raw)
				return c, nil
			}
		}
		_ = raw.Close()
	}
}
