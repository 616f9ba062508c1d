package ctl

import (
	"context"
	"errors"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/workspace"
)

// IsJobLanguage reports whether codes of a language are compiled and run by jobs, such as
// PyTorch's, and not by this program. A node of the first release lists no languages.
func IsJobLanguage(language string) bool {
	return language != "" && language != "onnx" && language != artifact.BundleLanguage
}

// JobCodes returns the timelines of the jobs' codes that a CODE or a label stands for: first the
// code that has the name or hash, and then the others with that label, newest first.
// It returns none if the argument is a model, or is unknown.
func (s *Session) JobCodes(ctx context.Context, ref string, at artifact.Revision) ([]*artifact.State, error) {
	if workspace.IsBundlePath(ref) || workspace.IsModelPath(ref) {
		return nil, nil
	}
	var timelines []*artifact.State
	named, err := s.Store.Timeline(ctx, ref, at)
	switch {
	case errors.Is(err, artifact.ErrNotFound), errors.Is(err, artifact.Invalid): // it may still be a label
	case err != nil:
		return nil, err
	case !IsJobLanguage(named.Code.Language):
		return nil, nil
	default:
		timelines = append(timelines, named)
	}
	codes, err := s.labelled(ctx, ref)
	if err != nil {
		return nil, err
	}
	for _, code := range codes {
		if len(timelines) > 0 && code == timelines[0].Code.Hash {
			continue
		}
		timeline, err := s.Store.Timeline(ctx, code.String(), at)
		if err != nil {
			return nil, err
		}
		if !timeline.Code.Hash.IsZero() { // or it has just been evicted
			timelines = append(timelines, timeline)
		}
	}
	return timelines, nil
}

// labelled lists the codes that have a label, newest first.
func (s *Session) labelled(ctx context.Context, label string) (codes []artifact.Digest, err error) {
	if label == "" {
		return nil, nil
	}
	records, err := s.Store.Entries(ctx, artifact.OriginFilter{Label: label}, storeapi.MaxListed)
	if err != nil && !errors.Is(err, artifact.Invalid) { // a node of the first release has no such route
		return nil, err
	}
	if len(records) == storeapi.MaxListed {
		s.Printer.Say("artifactctl: showing only the codes of the newest %d entries", len(records))
	}
	for i := range records {
		if !slices.Contains(codes, records[i].Code) {
			codes = append(codes, records[i].Code)
		}
	}
	if len(codes) > 0 {
		return codes, nil
	}
	// An entry without an origin is not in the index, but ls may show a label for it too.
	summaries, err := s.Store.List(ctx)
	for _, summary := range summaries {
		if summary.Label == label {
			codes = append(codes, summary.Code)
		}
	}
	return codes, err
}
