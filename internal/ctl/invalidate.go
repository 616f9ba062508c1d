package ctl

import (
	"context"
	"errors"
	"regexp"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storeapi"
)

// bareEntryID matches what may be an entry's ID without "entry:". It is too long to start one by chance.
var bareEntryID = regexp.MustCompile(`^[0-9a-fA-F]{8,64}$`)

// An InvalidateReport is the result of the invalidate command.
type InvalidateReport struct {
	artifact.Fallout
	DryRun bool                         `json:"dry_run"`
	Names  map[artifact.Digest][]string `json:"names"` // of the codes in Fallen
}

// Label returns a code's first name and its short hash.
func (r *InvalidateReport) Label(code artifact.Digest) string {
	if names := r.Names[code]; len(names) > 0 {
		return names[0] + " (" + code.Short() + ")"
	}
	return code.Short()
}

// Invalidate invalidates a DEP, or lists what that would bring down.
func (s *Session) Invalidate(ctx context.Context, dep string, dryRun bool) (*InvalidateReport, error) {
	root, err := s.edge(ctx, dep)
	if err != nil {
		return nil, err
	}
	roots := []artifact.Edge{root}
	if root.Kind == artifact.OnCode && !hasModelExtension(dep) {
		// A dependency such as "cafe" may have been declared before a hash began so.
		roots = append(roots, artifact.Edge{Kind: artifact.OnName, To: dep})
	}
	if root.Kind == artifact.OnName && (isBundlePath(dep) || isFile(dep)) {
		// A bundle, or a model under another extension, is a CODE. Any other file is only a name.
		if code, err := s.Resolve(ctx, dep); err == nil {
			roots = append(roots, artifact.Edge{Kind: artifact.OnCode, To: code.String()})
		}
	}
	if bareEntryID.MatchString(dep) {
		if id, err := s.findEntry(ctx, dep); err == nil {
			roots = append(roots, artifact.Edge{Kind: artifact.OnEntry, To: id.String()})
		} else if !errors.Is(err, artifact.ErrNotFound) {
			return nil, err
		}
	}
	roots = storeapi.WithBuiltFor(roots) // a node of cluster version 1 does not add them
	fallout, err := s.Store.Invalidate(ctx, artifact.Invalidation{Roots: roots, DryRun: dryRun})
	if err != nil {
		return nil, err
	}
	report := &InvalidateReport{*fallout, dryRun, map[artifact.Digest][]string{}}
	for _, fallen := range fallout.Fallen {
		report.Names[fallen.Code] = []string{}
	}
	summaries, _ := s.Store.List(ctx) // the work is done, and hashes alone can report it
	for _, summary := range summaries {
		if report.Names[summary.Code] != nil {
			report.Names[summary.Code] = summary.Names
		}
	}
	return report, nil
}
