package remote

import (
	"context"
	"sync"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/precompile"
)

// dispatchers has a dispatcher for each list of scopes in which a function is open, since the same code has other entries in each.
type dispatchers struct {
	config func(storeapi.Scopes) precompile.Config

	mu   sync.Mutex
	open map[string]*sharedDispatcher
}

type sharedDispatcher struct {
	*precompile.Dispatcher
	owner *dispatchers
	key   string
	users int
}

// A scopedFunction keeps its dispatcher open.
type scopedFunction struct {
	*precompile.Function
	dispatcher *sharedDispatcher
}

func (f scopedFunction) Close() {
	f.Function.Close()
	f.dispatcher.release()
}

// hydrate opens a function. The caller must close it.
func (d *dispatchers) hydrate(ctx context.Context, scopes storeapi.Scopes, ref string) (scopedFunction, error) {
	d.mu.Lock()
	shared := d.open[scopes.String()]
	if shared == nil {
		shared = &sharedDispatcher{Dispatcher: precompile.New(d.config(scopes)), owner: d, key: scopes.String()}
		d.open[shared.key] = shared
	}
	shared.users++
	d.mu.Unlock()
	f, err := shared.Open(ctx, ref)
	if err != nil {
		shared.release()
	}
	return scopedFunction{f, shared}, err
}

func (s *sharedDispatcher) release() {
	s.owner.mu.Lock()
	s.users--
	isLast := s.users == 0 && s.owner.open[s.key] == s
	if isLast {
		delete(s.owner.open, s.key)
	}
	s.owner.mu.Unlock()
	if isLast {
		s.Close()
	}
}

func (d *dispatchers) close() {
	d.mu.Lock()
	open := d.open
	d.open = map[string]*sharedDispatcher{}
	d.mu.Unlock()
	for _, shared := range open {
		shared.Close()
	}
}
