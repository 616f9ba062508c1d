package signing

import (
	"sync"

	"github.com/artifactd/artifactd/artifact"
)

const maxPassed = 256

// Passed remembers the latest signatures that this process has verified. It is safe for concurrent use.
type Passed struct {
	mu   sync.Mutex
	seen map[signed]bool
}

type signed struct {
	message   artifact.Digest
	signature artifact.Signature
}

// signedBy is [Message.SignedBy]. p may be nil.
func (p *Passed) signedBy(m Message, s artifact.Signature) bool {
	if p == nil {
		return m.SignedBy(s)
	}
	key := signed{artifact.Sum(m), s}
	p.mu.Lock()
	seen := p.seen[key]
	p.mu.Unlock()
	if seen || !m.SignedBy(s) {
		return seen
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.seen == nil || len(p.seen) == maxPassed {
		p.seen = map[signed]bool{}
	}
	p.seen[key] = true
	return true
}
