package ctl

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/workspace"
)

// hashPrefix matches what may start a code's hash, or an entry's ID without "entry:". Eight digits are too many to match by chance.
var hashPrefix = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[0-9a-fA-F]{8,64}$`) })

// An InvalidateReport is the result of the invalidate command.
type InvalidateReport struct {
	artifact.Fallout
	DryRun bool                         `json:"dry_run"`
	Names  map[artifact.Digest][]string `json:"names"` // of the codes in Fallen

	shown map[artifact.Digest][]string // their names, or else their labels
}

// Label returns a code's first name, or else its label, and its short hash.
func (r *InvalidateReport) Label(code artifact.Digest) string {
	if names := r.shown[code]; len(names) > 0 {
		return names[0] + " (" + code.Short() + ")"
	}
	return code.Short()
}

// Roots returns everything that the argument of invalidate may stand for.
func (s *Session) Roots(ctx context.Context, dep string) ([]artifact.Edge, error) {
	root, err := s.edge(ctx, dep)
	if err != nil {
		return nil, err
	}
	roots := []artifact.Edge{root}
	if root.Kind == artifact.OnCode && !workspace.HasModelExtension(dep) {
		// A dependency such as "cafe" may have been declared before any hash had that prefix.
		roots = append(roots, artifact.Edge{Kind: artifact.OnName, To: dep})
	}
	if root.Kind == artifact.OnName && (workspace.IsBundlePath(dep) || workspace.IsFile(dep)) {
		// A bundle, or a model under another extension, is a CODE. Any other file is only a name.
		if code, err := s.Resolve(ctx, dep); err == nil {
			roots = append(roots, artifact.Edge{Kind: artifact.OnCode, To: code.String()})
		}
	}
	if hashPrefix().MatchString(dep) {
		if id, err := s.findEntry(ctx, dep); err == nil {
			roots = append(roots, artifact.Edge{Kind: artifact.OnEntry, To: id.String()})
		} else if !errors.Is(err, artifact.ErrNotFound) {
			return nil, err
		}
	}
	return roots, nil
}

// Invalidate invalidates roots, or lists what that would invalidate.
func (s *Session) Invalidate(ctx context.Context, roots []artifact.Edge, dryRun bool) (*InvalidateReport, error) {
	roots = storeapi.WithBuiltFor(roots) // a node of cluster version 1 does not add them
	fallout, err := s.Store.Invalidate(ctx, artifact.Invalidation{Roots: roots, DryRun: dryRun})
	if err != nil {
		return nil, err
	}
	report := s.DescribeFallout(ctx, fallout)
	report.DryRun = dryRun
	return report, nil
}

// DescribeFallout adds the names of the codes whose entries were invalidated.
func (s *Session) DescribeFallout(ctx context.Context, fallout *artifact.Fallout) *InvalidateReport {
	report := &InvalidateReport{*fallout, false, map[artifact.Digest][]string{}, map[artifact.Digest][]string{}}
	for _, entry := range fallout.Fallen {
		report.Names[entry.Code] = []string{}
	}
	summaries, _ := s.Store.List(ctx) // the work is done, and hashes alone can report it
	for _, summary := range summaries {
		if report.Names[summary.Code] != nil {
			report.Names[summary.Code], report.shown[summary.Code] = summary.Names, NamesOrLabel(summary)
		}
	}
	return report
}

// edges reads DEP arguments. A model file or a prefix of a hash gives an edge on
// that code. Anything else is a name, whether a code has it or not.
func (s *Session) edges(ctx context.Context, deps []string) ([]artifact.Edge, error) {
	var edges []artifact.Edge
	for _, dep := range deps {
		edge, err := s.edge(ctx, dep)
		if err != nil {
			return nil, err
		}
		edges = append(edges, edge)
	}
	return edges, nil
}

func (s *Session) edge(ctx context.Context, dep string) (artifact.Edge, error) {
	if text, ok := strings.CutPrefix(dep, storeapi.EntryPrefix); ok {
		id, err := artifact.ParseDigest(text)
		if err != nil {
			id, err = s.findEntry(ctx, text)
		}
		return artifact.Edge{Kind: artifact.OnEntry, To: id.String()}, err
	}
	// Other files, such as the header that a dependency is named after, are not codes.
	if workspace.HasModelExtension(dep) {
		code, err := s.Resolve(ctx, dep)
		if err != nil || workspace.IsFile(dep) {
			return artifact.Edge{Kind: artifact.OnCode, To: code.String()}, err
		}
	}
	if code, err := artifact.ParseDigest(dep); err == nil {
		return artifact.Edge{Kind: artifact.OnCode, To: code.String()}, nil
	}
	state, err := s.StoredState(ctx, dep, 0)
	if errors.Is(err, artifact.ErrNotFound) || err == nil && slices.Contains(state.Names, dep) {
		return artifact.Edge{Kind: artifact.OnName, To: dep}, nil
	}
	if err != nil {
		return artifact.Edge{}, err
	}
	return artifact.Edge{Kind: artifact.OnCode, To: state.Code.Hash.String()}, nil
}

// findEntry returns the ID of the entry, valid or closed, that starts with some hexadecimal digits.
func (s *Session) findEntry(ctx context.Context, digits string) (artifact.Digest, error) {
	timeline, err := s.Store.Timeline(ctx, storeapi.EntryPrefix+digits, 0)
	if err != nil {
		return artifact.Digest{}, err
	}
	for i := range timeline.Entries {
		if id := timeline.Entries[i].ID(); strings.HasPrefix(id.String(), strings.ToLower(digits)) {
			return id, nil
		}
	}
	return artifact.Digest{}, artifact.Refuse(artifact.NotFound, "no entry has the ID %.300q", digits)
}
