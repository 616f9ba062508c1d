package service

import (
	"cmp"
	"context"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/stats"
)

// An Observer sees the health of the cluster, and reports a client's hits and misses.
type Observer struct {
	Health
	service  *Service
	isScoped bool // so it gets no totals, which count what other scopes hold and do
}

// Status describes the cluster. For a token that is limited to some scopes, the usage is that of the request's own.
func (o Observer) Status(ctx context.Context) (*artifact.Status, error) {
	status, err := o.Health.Status(ctx)
	if err == nil && o.isScoped {
		status.Usage, status.Bucket, status.BucketLacks = o.ownUsage(ctx), "", 0
	}
	return status, err
}

// Survey describes every member.
func (o Observer) Survey(ctx context.Context) []stats.Vitals {
	all := o.Health.Survey(ctx)
	if !o.isScoped {
		return all
	}
	usage := o.ownUsage(ctx)
	for i, v := range all {
		all[i] = stats.Vitals{Node: v.Node, Reachable: v.Reachable, Version: v.Version, Ready: v.Ready, HasLeader: v.HasLeader, Term: v.Term, Index: v.Index, Lag: v.Lag, Usage: usage}
	}
	return all
}

// Reach returns the scopes of ctx's request, and whether its token is limited to some.
func (o Observer) Reach(ctx context.Context) (_ storeapi.Scopes, isScoped bool) {
	return access.Scopes(ctx), o.isScoped
}

// Report counts a client's look-ups, and the uses of codes whose entries it ran without reading them again.
func (o Observer) Report(ctx context.Context, tally artifact.Tally) error {
	// Any token may report, but only one that can read codes can have been served any.
	if _, err := o.service.CodeReader(ctx); err != nil {
		tally.Served = nil
	}
	return o.service.OwnReport(ctx, access.Scopes(ctx), tally)
}

// OwnReport is [Observer.Report] for a client in this process.
func (s *Service) OwnReport(ctx context.Context, scopes storeapi.Scopes, tally artifact.Tally) error {
	hits, err := storeapi.SumHits(tally.Served)
	if err == nil {
		err = s.lookups.Add(tally)
	}
	if err != nil {
		return err
	}
	if len(tally.Used) > 0 {
		status, _ := s.node.Store.Status() // a store that has failed evicts nothing
		backend := s.codes.In(scopes).backend
		for _, code := range tally.Used {
			backend.noteUse(code, status.Revision)
		}
	}
	for scope, hits := range s.hitsByScope(scopes, hits) {
		err = cmp.Or(err, s.node.Hits.Count(ctx, scope, hits))
	}
	return err
}

// hitsByScope gives each code's hits to the first scope that has the code.
func (s *Service) hitsByScope(scopes storeapi.Scopes, hits storeapi.Hits) map[storeapi.Scope]storeapi.Hits {
	byScope := map[storeapi.Scope]storeapi.Hits{}
	if len(hits) == 0 {
		return nil
	} else if len(scopes) <= 1 {
		return map[storeapi.Scope]storeapi.Hits{scopes.Own(): hits}
	}
	_ = s.node.Store.View(through(scopes, func(v storeapi.View) error { // a store that cannot be read has no codes to count for
		for code, count := range hits {
			if scope, found := v.ScopeOf(code); found {
				if byScope[scope] == nil {
					byScope[scope] = storeapi.Hits{}
				}
				byScope[scope][code] = count
			}
		}
		return nil
	}))
	return byScope
}

// An Inspector reads the codes of the request's own scope in this node's replica, which may be stale but needs no quorum.
type Inspector struct {
	CodeReader
	store storeapi.Viewer
}

// Inspect calls get with the replica's present state.
func Inspect[T any](i Inspector, get func(storeapi.View) (T, error)) (T, error) {
	own := i.Scopes().All()[:1]
	return storeapi.Read(i.store, func(v storeapi.View) (T, error) { return get(v.Through(own)) })
}

// An Executor is the store of the worker that runs remote calls inside a node.
type Executor struct {
	CodeWriter
	service *Service
}

// In returns the executor for calls in some scopes.
func (e Executor) In(scopes storeapi.Scopes) Executor {
	return Executor{e.service.codes.in(scopes, false).CodeWriter, e.service}
}

// Sync returns once the replica has every change acknowledged before the call.
func (e Executor) Sync(ctx context.Context) error { return e.service.node.Replica.Sync(ctx) }

// Index returns the index of the last change that the replica has applied.
func (e Executor) Index() uint64 { return e.service.node.Store.Index() }

// Report counts the look-ups of remote calls apart from those of workers.
func (e Executor) Report(_ context.Context, tally artifact.Tally) error {
	tally.Client = "remote"
	return e.service.lookups.Add(tally)
}

// A Watcher follows one feed of events.
type Watcher struct {
	service *Service
	feed    storeapi.Feed
	scopes  storeapi.Scopes
}

// Now returns a cursor that is past every change acknowledged before the call.
func (w Watcher) Now(ctx context.Context) (artifact.Cursor, error) {
	if err := w.service.node.Replica.Sync(ctx); err != nil {
		return artifact.Cursor{}, err
	}
	status, err := w.service.node.Store.Status()
	return artifact.Cursor{History: status.History, Revision: status.Revision}, err
}

// Watch is [storeapi.Store.Watch]. It also ends when the caller's token does, and when this
// node has no leader, so that the client resumes on another.
func (w Watcher) Watch(ctx context.Context, since artifact.Cursor, send func([]artifact.Event) error) error {
	return w.service.node.Store.Watch(ctx, w.feed, since, func(events []artifact.Event) error {
		if err := cmp.Or(w.service.node.Replica.CheckLeader(), w.service.gate.Reauthenticate(ctx)); err != nil {
			return err
		}
		return send(events)
	}, w.scopes...)
}
