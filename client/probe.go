package client

import (
	"context"
	"net/http"
	"time"
)

// headStart is how long a server may take to answer a probe before the next one is probed too.
const headStart = 50 * time.Millisecond

// chooseServer runs before the first call, and prefers the first server to answer a probe.
// A paused server still accepts connections, so a request would need seconds to detect it.
// Only probes are raced, not requests: a write sent to a paused server could take effect later.
func (c *Client) chooseServer(ctx context.Context) {
	if len(c.servers) == 1 || c.chosen.Load() {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	const failed = -1
	results := make(chan int, len(c.servers))
	for started, ended := 0, 0; ended < len(c.servers); {
		wait := probeEvery // then failover takes over
		if i := started; i < len(c.servers) {
			started, wait = i+1, headStart
			go func() {
				if !c.answers(ctx, c.servers[i]) {
					i = failed
				}
				results <- i
			}()
		}
		select {
		case i := <-results:
			ended++
			if i != failed {
				if !c.chosen.Swap(true) {
					c.preferred.Store(int64(i))
				}
				return
			}
		case <-time.After(wait):
			if wait != headStart {
				return
			}
		}
	}
}

// answers reports whether a server gives any answer to a probe.
func (c *Client) answers(ctx context.Context, server string) bool {
	request, _ := http.NewRequestWithContext(ctx, http.MethodHead, server+"/healthz", nil) // New has parsed the URL
	response, err := c.http.Do(request)
	if err == nil {
		_ = response.Body.Close()
	}
	return err == nil
}
