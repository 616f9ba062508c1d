// Package service holds the rules of the store, with no transport in them.
//
// A protocol authenticates its client at an [access.Gate], and then asks the [Service] for
// a handle, such as a [CodeReader] or an [ObjectWriter]. The methods in this file give one
// only to a caller whose token allows it, and every operation is a method of a handle. So a
// protocol cannot leave out an access check, and can refuse a request before it reads the body.
//
// A daemon keeps the state in the parts of a cluster, which [Node] lists. Package embedded keeps it
// in a local folder.
package service

import (
	"cmp"
	"context"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/stats"
)

// A Service is all that one node does for its clients.
type Service struct {
	node    Node
	codes   Codes
	gate    *access.Gate
	lookups *stats.Lookups
	hot     hotCache
}

// New returns the service of a node. It counts hits and misses in lookups.
func New(node Node, gate *access.Gate, lookups *stats.Lookups) *Service {
	codes := NewCodes(Backend{
		Reader: node.Replica, Writer: node.Writer, Blobs: node.Blobs,
		NoteUse: node.Eviction.NoteUse, MaxSize: node.Eviction.MaxSize(), Capacity: node.Capacity,
	})
	return &Service{node: node, codes: codes, gate: gate, lookups: lookups}
}

// require returns handle if the caller of ctx's request has a role in a namespace.
func require[H any](ctx context.Context, role artifact.Role, namespace string, handle H) (none H, _ error) {
	if err := access.Require(ctx, role, namespace); err != nil {
		return none, err
	}
	return handle, nil
}

// Observer needs any token.
func (s *Service) Observer(ctx context.Context) (Observer, error) {
	return require(ctx, artifact.RoleRead, access.SomeNamespace, Observer{s.node.Health, s, access.IsScoped(ctx)})
}

// Monitor needs a token that was not made for some scopes, since metrics count what all of them do.
func (s *Service) Monitor(ctx context.Context) (Observer, error) {
	observer, err := s.Observer(ctx)
	if observer.isScoped {
		return Observer{}, artifact.Refuse(artifact.Forbidden, "token %s is limited to some scopes, and metrics cover them all", access.Actor(ctx).Token)
	}
	return observer, err
}

// CodeReader needs a token that reaches the codes.
func (s *Service) CodeReader(ctx context.Context) (CodeReader, error) {
	return require(ctx, artifact.RoleRead, artifact.CodesNamespace, s.codesOf(ctx).CodeReader)
}

// Inspector needs the same as [Service.CodeReader].
func (s *Service) Inspector(ctx context.Context) (Inspector, error) {
	return require(ctx, artifact.RoleRead, artifact.CodesNamespace, Inspector{s.codesOf(ctx).CodeReader, s.node.Store})
}

// CodeWriter needs the write role for the codes.
func (s *Service) CodeWriter(ctx context.Context) (CodeWriter, error) {
	return require(ctx, artifact.RoleWrite, artifact.CodesNamespace, s.codesOf(ctx).CodeWriter)
}

// Executor needs the execute role for the codes.
func (s *Service) Executor(ctx context.Context) (Executor, error) {
	return require(ctx, artifact.RoleExecute, artifact.CodesNamespace, Executor{s.codesOf(ctx).CodeWriter, s})
}

// OwnExecutor is for the node's own worker, whose compiles outlive the requests that start them.
func (s *Service) OwnExecutor() Executor { return Executor{s.codes.CodeWriter, s} }

// ObjectReader needs a token that reaches the namespace.
func (s *Service) ObjectReader(ctx context.Context, namespace string) (ObjectReader, error) {
	objects, err := require(ctx, artifact.RoleRead, namespace, ObjectReader{s, namespace, access.Scopes(ctx)})
	return objects, cmp.Or(err, checkNamespace(namespace))
}

// ObjectWriter needs the write role for the namespace.
func (s *Service) ObjectWriter(ctx context.Context, namespace string) (ObjectWriter, error) {
	objects, err := require(ctx, artifact.RoleWrite, namespace, ObjectWriter{ObjectReader{s, namespace, access.Scopes(ctx)}, s.codes.backend.whole, access.Actor(ctx)})
	return objects, cmp.Or(err, checkNamespace(namespace))
}

// BazelReader needs a token that reaches the namespace with which path starts.
func (s *Service) BazelReader(ctx context.Context, path string) (BazelReader, error) {
	namespace, prefix := splitCachePath(path)
	objects, err := s.ObjectReader(ctx, namespace)
	cache := BazelReader{objects, prefix}
	return cache, cmp.Or(err, cache.checkPath())
}

// BazelWriter needs the write role for the namespace with which path starts.
func (s *Service) BazelWriter(ctx context.Context, path string) (BazelWriter, error) {
	namespace, prefix := splitCachePath(path)
	objects, err := s.ObjectWriter(ctx, namespace)
	cache := BazelWriter{BazelReader{objects.ObjectReader, prefix}, objects}
	return cache, cmp.Or(err, cache.checkPath())
}

func checkNamespace(namespace string) error {
	if namespace == artifact.CodesNamespace { // or a token for that cache could publish code
		return artifact.Refuse(artifact.Invalid, "the namespace %s is reserved, since in a token it stands for all codes", namespace)
	}
	return nil
}

// Watcher needs a token that can read every namespace in the feed.
func (s *Service) Watcher(ctx context.Context, feed storeapi.Feed) (Watcher, error) {
	namespace := artifact.CodesNamespace
	if feed == storeapi.ObjectFeed {
		namespace = access.EveryNamespace
	}
	return require(ctx, artifact.RoleRead, namespace, Watcher{s, feed, access.Scopes(ctx)})
}

// Admin needs the admin role, with no limit on namespaces.
func (s *Service) Admin(ctx context.Context) (Admin, error) {
	return require(ctx, artifact.RoleAdmin, access.EveryNamespace, Admin{s.codes, s.node.Membership, s.node.Operations, s})
}

// ID returns the node's ID. It needs no token.
func (s *Service) ID() string { return s.node.Health.ID() }

// Ready returns nil if the node can serve. It needs no token.
func (s *Service) Ready() error { return s.node.Health.Ready() }

// CountMiss counts a read that was answered as a miss without an attempt to open the object.
func (s *Service) CountMiss(client string, cause error) { s.lookups.Read(client, cause) }
