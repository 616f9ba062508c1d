package client

import "time"

// WithStallTimeout replaces stallTimeout.
func WithStallTimeout(d time.Duration) Option { return func(c *Client) { c.stall = d } }
