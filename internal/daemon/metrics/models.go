package metrics

import (
	"sync"
	"time"

	"github.com/artifactd/artifactd/internal/format/wire"
)

// maxModels is how many models get series of their own, so that publishers cannot create series without end.
const maxModels = 100

// modelLabels remembers the models that have a label.
type modelLabels struct {
	mu    sync.Mutex
	known map[string]bool
}

func (l *modelLabels) of(model string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if model == "" || !l.known[model] && len(l.known) == maxModels {
		return "other"
	}
	l.known[model] = true
	return model
}

// TimeCall counts a remote call that ended with err. The model is empty if none was found.
func (m *Metrics) TimeCall(model string, err error, took time.Duration) {
	status := "ok"
	if err != nil {
		status = string(wire.Refusal(err).Reason)
	}
	m.callSeconds.WithLabelValues(m.models.of(model), status).Observe(took.Seconds())
}
