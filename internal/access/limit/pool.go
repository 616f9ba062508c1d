package limit

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// A pool is a resource that clients share, such as request slots or bytes of memory.
//
// A client may be as slow as it likes while a pool has room. When it is full, a new client
// takes the shares of the slowest ones, which are dropped, if their lag is at least the grace period.
// Only a client that the node is waiting for can be dropped, so work in progress never is.
// Lock order: a pool's mu, then a client's. No pool's mu is held while another's is taken.
type pool struct {
	grace time.Duration

	mu     sync.Mutex
	free   int64
	shares map[*Client]int64
}

func newPool(size int64, grace time.Duration) *pool {
	return &pool{grace: grace, free: size, shares: map[*Client]int64{}}
}

// take adds to a client's share, and waits briefly if slow clients are about to exceed the grace period.
func (p *pool) take(c *Client, amount int64) bool {
	for deadline := time.Now().Add(2 * leastGrace); ; {
		taken, wait := p.try(c, amount)
		if taken || wait == 0 || wait > time.Until(deadline) {
			return taken
		}
		time.Sleep(max(wait, leastGrace/20))
	}
}

// try is take without the wait. If it fails, it says how soon it could succeed, or 0.
func (p *pool) try(c *Client, amount int64) (taken bool, wait time.Duration) {
	p.mu.Lock()
	slow, wait, found := p.findRoom(c, amount)
	if !found || wait > 0 {
		p.mu.Unlock()
		return false, wait
	}
	p.giveAndUnlock(c, amount, slow)
	return true, 0
}

// force adds to a client's share even if the pool is full. It then drops every client that is past the grace period.
func (p *pool) force(c *Client, amount int64) {
	p.mu.Lock()
	var slow []*Client
	if now := time.Now(); amount > p.free {
		for other := range p.shares {
			if lag, waiting := other.lagAt(now); waiting && lag >= p.grace {
				slow = append(slow, other)
			}
		}
	}
	p.giveAndUnlock(c, amount, slow)
}

// giveAndUnlock drops the slow clients after unlocking, since a drop locks every pool.
func (p *pool) giveAndUnlock(c *Client, amount int64, slow []*Client) {
	for _, other := range slow {
		p.remove(other)
	}
	p.free -= amount
	p.shares[c] += amount
	p.mu.Unlock()
	for _, other := range slow {
		other.drop()
	}
}

// findRoom returns the clients to drop so that c can take amount, and the time until all are past the grace period.
func (p *pool) findRoom(c *Client, amount int64) (slow []*Client, wait time.Duration, found bool) {
	if amount <= p.free {
		return nil, 0, true
	}
	type candidate struct {
		*Client
		lag time.Duration
	}
	var candidates []candidate
	now := time.Now()
	for other := range p.shares {
		if lag, waiting := other.lagAt(now); waiting && other != c {
			candidates = append(candidates, candidate{other, lag})
		}
	}
	byLag := func(a, b candidate) int { return cmp.Compare(b.lag, a.lag) }
	if amount-p.free == 1 && len(candidates) > 0 { // the usual case needs no sort
		candidates = []candidate{slices.MinFunc(candidates, byLag)}
	}
	slices.SortFunc(candidates, byLag)
	for _, other := range candidates {
		slow = append(slow, other.Client)
		amount -= p.shares[other.Client]
		if amount <= p.free {
			return slow, max(p.grace-other.lag, 0), true
		}
	}
	return nil, 0, false
}

// hasRoom reports whether a new client could take one unit at once.
func (p *pool) hasRoom() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, wait, found := p.findRoom(nil, 1)
	return found && wait == 0
}

// release gives back all of a client's share, if it has any.
func (p *pool) release(c *Client) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.remove(c)
}

func (p *pool) remove(c *Client) {
	p.free += p.shares[c]
	delete(p.shares, c)
}
