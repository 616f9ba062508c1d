package ctl

import (
	"context"
	"fmt"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/internal/format/storedplan"
	"github.com/artifactd/artifactd/internal/system/memory"
)

// A Kernel is one function of an entry, with the tasks that run it.
type Kernel struct {
	Library artifact.Blob `json:"library"`
	Symbol  string        `json:"symbol"`
	Tasks   []string      `json:"tasks"`
	Source  string        `json:"source,omitempty"` // only of a kernel that our compiler generated
}

// Kernels lists an entry's kernels, with their C if source is set.
func (s *Session) Kernels(ctx context.Context, entry *artifact.Entry, source bool) ([]Kernel, error) {
	program, err := storedplan.Fetch(ctx, s.Store, entry)
	if err != nil {
		return nil, fmt.Errorf("entry %s has no kernels to show: %w", entry.ID().Short(), err)
	}
	kernels := make([]Kernel, len(program.Kernels))
	for i, k := range program.Kernels {
		kernels[i] = Kernel{Library: entry.Libraries[k.Library], Symbol: k.Symbol}
		if source {
			kernels[i].Source, err = s.kernelSource(ctx, kernels[i].Library)
			if err != nil {
				return nil, err
			}
		}
	}
	for _, task := range program.Tasks {
		kernels[task.Kernel].Tasks = append(kernels[task.Kernel].Tasks, task.Name)
	}
	return kernels, nil
}

func (s *Session) kernelSource(ctx context.Context, library artifact.Blob) (string, error) {
	r, err := s.Store.OpenBlob(ctx, library)
	if err != nil {
		return "", err
	}
	defer r.Close()
	data, err := memory.ReadAll(r, library.Size, library.Size)
	source, _ := compiler.KernelSource(data)
	return source, err
}
