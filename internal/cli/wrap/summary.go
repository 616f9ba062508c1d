package wrap

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/terminal"
)

// Topics of warnings. The Python package and the folders use the same words.
const (
	storeTopic  = "store" // it is down, slow, full or refusing
	cacheTopic  = "cache"
	folderTopic = "folder"
)

// A summary collects the counts and warnings of all the job's processes.
type summary struct {
	stderr  io.Writer
	printer *terminal.Printer

	mu      sync.Mutex
	warned  map[string]bool
	clients map[string]counts
}

type counts struct {
	Hits         int64   `json:"hits"`
	Misses       int64   `json:"misses"`
	SecondsSaved float64 `json:"seconds_saved"`
}

func (c counts) plus(d counts) counts {
	return counts{c.Hits + d.Hits, c.Misses + d.Misses, c.SecondsSaved + d.SecondsSaved}
}

func newSummary(stderr io.Writer) *summary {
	return &summary{stderr: stderr, printer: terminal.NewPrinter(prefixed{stderr}), warned: map[string]bool{}, clients: map[string]counts{}}
}

// prefixed tells wrap's lines from the job's. Each write is one line.
type prefixed struct{ io.Writer }

func (p prefixed) Write(line []byte) (int, error) {
	_, err := fmt.Fprintf(p.Writer, "artifactctl: %s", line)
	return len(line), err
}

// A logHandler prints each record as "message: key=value key=value".
type logHandler struct {
	printer *terminal.Printer
	attrs   []slog.Attr
}

func (h logHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (h logHandler) WithGroup(string) slog.Handler                    { return h }

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return logHandler{h.printer, slices.Concat(h.attrs, attrs)}
}

func (h logHandler) Handle(_ context.Context, r slog.Record) error {
	text := r.Message + ":"
	for _, attr := range slices.AppendSeq(slices.Clone(h.attrs), r.Attrs) {
		text += " " + attr.String()
	}
	h.printer.Say("%s", text)
	return nil
}

// warn prints the first message of each topic.
func (s *summary) warn(topic, message string) {
	s.mu.Lock()
	repeated := s.warned[topic]
	s.warned[topic] = true
	s.mu.Unlock()
	if !repeated {
		s.printer.Say("warning: %s", strings.ReplaceAll(message, "\n", "; "))
	}
}

func (s *summary) count(tally artifact.Tally) {
	added := counts{Hits: tally.Hits, SecondsSaved: tally.SecondsSaved}
	for _, n := range tally.Misses {
		added.Misses += n
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients[tally.Client] = s.clients[tally.Client].plus(added)
}

// print writes the closing line.
func (s *summary) print(asJSON bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var total counts
	for _, c := range s.clients {
		total = total.plus(c)
	}
	if !asJSON {
		s.printer.Say("%d hits, %d misses, %.1f s saved", total.Hits, total.Misses, total.SecondsSaved)
		return
	}
	_ = json.NewEncoder(s.stderr).Encode(struct { // there is nowhere else to report a failure
		counts
		Clients map[string]counts `json:"clients"`
	}{total, s.clients})
}
