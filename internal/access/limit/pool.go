package limit

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// A pool is something that clients share, such as places for requests or bytes of memory.
//
// A client may be as slow as it likes while a pool has room. Once it has none, a newcomer
// takes the share of the clients that lag most, if they lag by the grace or more, and they
// are dropped. A client lags only while the node waits for it, so work in progress is never dropped.
type pool struct {
	grace time.Duration

	mu     sync.Mutex
	free   int64
	shares map[*Client]int64
}

func newPool(size int64, grace time.Duration) *pool {
	return &pool{grace: grace, free: size, shares: map[*Client]int64{}}
}

// take adds to a client's share, and waits a little if that may be enough for others to pass the grace.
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
	if taken = found && wait == 0; !taken {
		p.mu.Unlock()
		return false, wait
	}
	p.giveAndUnlock(c, amount, slow)
	return true, 0
}

// force adds to a client's share even if that overdraws the pool, in which case all who pass the grace are dropped.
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

// giveAndUnlock drops the slow clients only once it has unlocked, since they leave every pool.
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

// findRoom returns the clients that must go for c to have an amount, and the time until they all pass the grace.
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
		if amount -= p.shares[other.Client]; amount <= p.free {
			return slow, max(p.grace-other.lag, 0), true
		}
	}
	return nil, 0, false
}

// hasRoom reports whether a newcomer could take one unit at once.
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
