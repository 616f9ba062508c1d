package session

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"
)

// repeatAfter is how long a warning is not repeated. A session may meet one cause at every call.
const repeatAfter = time.Minute

// newLog returns a logger that prints warnings as "artifactd: message: value".
func newLog(w io.Writer, quiet bool) *slog.Logger {
	if quiet {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(&warnings{w: w, printed: map[string]time.Time{}})
}

type warnings struct {
	w       io.Writer
	mu      sync.Mutex
	printed map[string]time.Time // by message
}

func (h *warnings) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (h *warnings) WithAttrs([]slog.Attr) slog.Handler               { return h }
func (h *warnings) WithGroup(string) slog.Handler                    { return h }

func (h *warnings) Handle(_ context.Context, r slog.Record) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.Time.Sub(h.printed[r.Message]) < repeatAfter {
		return nil
	}
	h.printed[r.Message] = r.Time
	text := r.Message
	for attr := range r.Attrs {
		text += ": " + attr.Value.String()
	}
	_, err := fmt.Fprintln(h.w, "artifactd:", text)
	return err
}
