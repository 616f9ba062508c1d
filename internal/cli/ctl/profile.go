package ctl

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

const traceFile = "artifactd-trace.json"

// A Profile says where the last run's time went.
type Profile struct {
	Kernels []KernelTime `json:"kernels"` // the slowest first
	Trace   string       `json:"trace"`   // the file that holds the Chrome trace
}

// A KernelTime adds up the tasks that ran one kernel.
type KernelTime struct {
	Kernel string   `json:"kernel"`
	Tasks  []string `json:"tasks"`
	MS     float64  `json:"ms"`
}

// AddProfile sums up the last result's profile, and writes its trace to a folder.
func (r *RunReport) AddProfile(folder string) error {
	r.Profile = &Profile{Kernels: []KernelTime{}, Trace: filepath.Join(folder, traceFile)}
	kernels := map[string]*KernelTime{}
	for _, span := range r.Last.Profile {
		k := cmp.Or(kernels[span.Kernel], &KernelTime{Kernel: span.Kernel})
		k.Tasks, k.MS, kernels[span.Kernel] = append(k.Tasks, span.Name), k.MS+milliseconds(span.Duration), k
	}
	for _, k := range kernels {
		r.Profile.Kernels = append(r.Profile.Kernels, *k)
	}
	slices.SortFunc(r.Profile.Kernels, func(a, b KernelTime) int { return cmp.Or(cmp.Compare(b.MS, a.MS), cmp.Compare(a.Kernel, b.Kernel)) })
	text, err := json.Marshal(map[string]any{"traceEvents": traceEvents(r.Last.Profile)})
	if err == nil {
		err = os.WriteFile(r.Profile.Trace, text, 0o666)
	}
	if err != nil {
		return fmt.Errorf("write the trace: %w", err)
	}
	return nil
}

// A traceEvent is a complete event in Chrome's trace format. Times are microseconds.
type traceEvent struct {
	Name     string         `json:"name"`
	Phase    string         `json:"ph"`
	Start    float64        `json:"ts"`
	Duration float64        `json:"dur"`
	Process  int            `json:"pid"`
	Row      int            `json:"tid"`
	Args     map[string]any `json:"args"`
}

// traceEvents gives overlapping tasks separate rows. A row is not a thread, since
// a task's tiles run on several.
func traceEvents(spans []artifact.Span) []traceEvent {
	events := []traceEvent{}
	var rowEnds []time.Duration
	for _, s := range slices.SortedFunc(slices.Values(spans), func(a, b artifact.Span) int { return cmp.Compare(a.Start, b.Start) }) {
		row := slices.IndexFunc(rowEnds, func(end time.Duration) bool { return end <= s.Start })
		if row < 0 {
			row, rowEnds = len(rowEnds), append(rowEnds, 0)
		}
		rowEnds[row] = s.Start + s.Duration
		args := map[string]any{"kernel": s.Kernel, "first_thread": s.Thread}
		events = append(events, traceEvent{s.Name, "X", float64(s.Start) / 1e3, float64(s.Duration) / 1e3, 1, row + 1, args})
	}
	return events
}

// reuseOutputs gives the next run the memory of the last one's outputs, as a
// server would, so that repeating a run does not measure Go's allocator.
func (r *RunReport) reuseOutputs() func(int64) ([]byte, error) {
	if r.Last == nil || r.Last.Entry == nil { // an interpreter's output may be an input
		return nil
	}
	left := r.Last.Outputs
	return func(size int64) (data []byte, _ error) {
		if len(left) > 0 && int64(len(left[0].Data)) == size {
			data, left = left[0].Data, left[1:]
		}
		return data, nil
	}
}
