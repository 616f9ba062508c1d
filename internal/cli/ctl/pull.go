package ctl

import (
	"context"
	"errors"
	"fmt"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/precompile"
)

// Pulled is what the pull command did for one CODE.
type Pulled struct {
	Ref        string          `json:"ref"` // as typed
	Code       artifact.Digest `json:"code"`
	Entries    int             `json:"entries"`
	Source     bool            `json:"source"`
	Bytes      int64           `json:"bytes"`
	Downloaded int64           `json:"downloaded"` // the bytes that the cache lacked
}

// Pull fills the cache with each CODE, as of a revision or with 0 now. It fails unless the cache holds them all at the end.
func (s *Session) Pull(ctx context.Context, refs []string, at artifact.Revision, opts precompile.PullOptions) ([]Pulled, error) {
	if s.HasTemporaryCache() {
		return nil, errors.New("there is no cache folder to fill; set --cache")
	}
	d := s.Dispatcher(precompile.Config{Revision: at})
	defer d.Close()
	var report []Pulled
	var blobs []artifact.Blob
	for _, ref := range refs {
		result, err := s.pull(ctx, d, ref, at, opts)
		if err != nil {
			return nil, fmt.Errorf("pull %s: %w", ref, err)
		}
		pulled := Pulled{Ref: ref, Code: result.Code, Entries: result.Entries, Source: result.Source, Downloaded: result.Downloaded}
		for _, blob := range result.Blobs {
			pulled.Bytes += blob.Size
		}
		report, blobs = append(report, pulled), append(blobs, result.Blobs...)
	}
	if len(s.Cache.Missing(blobs)) > 0 { // a later code has pushed an earlier one out
		return nil, errors.New("the cache cannot hold all these codes at once; raise --cache-size")
	}
	return report, nil
}

func (s *Session) pull(ctx context.Context, d *precompile.Dispatcher, ref string, at artifact.Revision, opts precompile.PullOptions) (*precompile.PullResult, error) {
	arg, err := s.ResolveArg(ctx, ref, at)
	if err != nil {
		return nil, err
	}
	defer arg.Close()
	if state, err := s.StoredState(ctx, arg.Ref, at); err == nil && IsJobLanguage(state.Code.Language) {
		return nil, fmt.Errorf("it is a job's code (%s), and jobs do not read this cache", state.Code.Language)
	}
	result, err := d.Pull(ctx, arg.Ref, opts)
	return result, arg.Annotate(err)
}
