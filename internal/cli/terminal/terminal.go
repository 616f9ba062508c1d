// Package terminal writes progress and messages for a person to read.
package terminal

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// Text makes stored text safe to print on one line: whatever could move the
// cursor or hide other text is shown as an escape.
func Text(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) && r != utf8.RuneError {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}

const (
	quietFor    = 300 * time.Millisecond // a measured task shorter than this is not shown
	redrawEvery = 100 * time.Millisecond // on a terminal
	repeatEvery = 5 * time.Second        // in a log
)

// A Printer shows one task at a time: on a terminal as a line that is redrawn,
// and elsewhere as a line now and then. It is safe for concurrent use.
type Printer struct {
	w           io.Writer
	interactive bool

	mu           sync.Mutex
	task         string
	began, shown time.Time
	drawn        bool // the terminal's last line is ours to erase
}

// NewPrinter returns a printer that writes to w.
func NewPrinter(w io.Writer) *Printer {
	f, isFile := w.(*os.File)
	return &Printer{w: w, interactive: isFile && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"}
}

// Progress reports how far a task has got. A task whose total is 0, for
// unknown, is shown at once; done == total otherwise ends it.
func (p *Printer) Progress(task string, done, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if task != p.task {
		p.task, p.began, p.shown = task, now, time.Time{}
	}
	if total > 0 && done >= total {
		p.task = ""
		p.erase()
		return
	}
	interval := repeatEvery
	if p.interactive {
		interval = redrawEvery
	}
	elapsed := now.Sub(p.began)
	if now.Sub(p.shown) < interval || total > 0 && elapsed < quietFor {
		return
	}
	line := Text(task)
	if total > 0 {
		line += fmt.Sprintf(" %d%%", 100*done/total)
	}
	if elapsed >= time.Second {
		line += fmt.Sprintf(" (%v)", elapsed.Truncate(time.Second))
	}
	p.erase()
	p.shown, p.drawn = now, p.interactive
	if p.interactive {
		fmt.Fprintf(p.w, "%.78s", line) // a line that wraps cannot be erased
	} else {
		fmt.Fprintln(p.w, line)
	}
}

func (p *Printer) erase() {
	if p.drawn {
		fmt.Fprint(p.w, "\r\x1b[K")
		p.drawn = false
	}
}

// Clear takes the progress line off the terminal, before other output.
func (p *Printer) Clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
}

// Say prints a message, which may have several lines.
func (p *Printer) Say(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
	for line := range strings.SplitSeq(strings.TrimRight(fmt.Sprintf(format, args...), "\n"), "\n") {
		fmt.Fprintln(p.w, Text(line))
	}
}

// Logger returns a logger that prints each record as "message: value: value".
func (p *Printer) Logger() *slog.Logger { return slog.New(handler{p}) }

type handler struct{ printer *Printer }

func (h handler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (h handler) WithAttrs([]slog.Attr) slog.Handler               { return h }
func (h handler) WithGroup(string) slog.Handler                    { return h }

func (h handler) Handle(_ context.Context, r slog.Record) error {
	text := r.Message
	r.Attrs(func(a slog.Attr) bool {
		text += ": " + a.Value.String()
		return true
	})
	h.printer.Say("%s", text)
	return nil
}
