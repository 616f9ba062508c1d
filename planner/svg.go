package planner

import (
	"bufio"
	"encoding/xml"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// The picture's measures, in pixels.
const (
	plotLeft, plotTop     = 84, 84
	plotWidth, plotHeight = 900, 560
	listLeft, listWidth   = plotLeft + plotWidth + 28, 340
	listRows, rowHeight   = 25, 20
	stripTop, stripHeight = plotTop + plotHeight + 14, 56 // of the chart of live bytes
	bottom                = stripTop + stripHeight
	letterWidth           = 6.7 // of the labels' monospaced font
	letterHeight          = 8
)

// WriteSVG draws a plan with time across and addresses upwards. It marks the peak
// and the fullest moment, and lists the buffers that are live then.
func WriteSVG(w io.Writer, title string, p Problem, s Solution) error {
	if err := Validate(Problem{Buffers: p.Buffers}, s.Offsets); err != nil {
		return err
	}
	d := &drawing{Writer: bufio.NewWriter(w), Problem: p, Solution: s, loads: p.loads(), height: max(s.Peak, 1)}
	d.start, d.end = 0, 1
	if len(d.loads) > 0 {
		d.start, d.end = d.loads[0].time, d.loads[len(d.loads)-1].time
	}
	if p.Capacity/2 < d.height { // one far above would squash the plan
		d.height = max(d.height, p.Capacity)
	}
	d.printf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" height="%[2]d" font-family="sans-serif" font-size="12" fill="#1f2933">`,
		listLeft+listWidth+16, bottom+72)
	d.printf(`<title>%s</title><rect width="100%%" height="100%%" fill="#fff"/>`, escape(title))
	time, bytes, live := p.fullest()
	d.heading(title)
	d.axes()
	d.buffers(live)
	d.limits()
	d.strip(time, bytes)
	d.list(time, bytes, live)
	d.printf(`</svg>`)
	return d.Flush()
}

type drawing struct {
	*bufio.Writer // keeps the first error for Flush
	Problem
	Solution
	loads              []load
	start, end, height int64
}

func (d *drawing) printf(format string, args ...any) { fmt.Fprintf(d, format+"\n", args...) }

// text writes s, which may be anything, with the given attributes.
func (d *drawing) text(x, y float64, attributes, s string) {
	d.printf(`<text x="%.1f" y="%.1f" %s>%s</text>`, x, y, attributes, escape(s))
}

func escape(s string) string {
	var b strings.Builder
	_ = xml.EscapeText(&b, []byte(s)) // a Builder does not fail
	return b.String()
}

// x takes differences as unsigned, because those of times can pass the largest int64.
func (d *drawing) x(time int64) float64 {
	return plotLeft + plotWidth*float64(uint64(time-d.start))/float64(uint64(d.end-d.start))
}

func (d *drawing) y(address int64) float64 {
	return plotTop + plotHeight*(1-float64(address)/float64(d.height))
}

func size(n int64) string {
	if n < 1024 {
		return fmt.Sprint(n, " B")
	}
	return humanize.IBytesN(uint64(n), 3)
}

func plural(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), noun, "")
}

func (d *drawing) heading(title string) {
	verdict := "not proved optimal"
	if d.Optimal {
		verdict = "proved optimal"
	}
	if r := []rune(title); len(r) > 100 {
		title = string(r[:99]) + "…"
	}
	d.text(plotLeft, 28, `font-size="18" font-weight="bold"`, title)
	d.text(plotLeft, 50, `font-size="13"`, fmt.Sprintf("%s; peak %s; lower bound %s; %s",
		plural(int64(len(d.Buffers)), "buffer"), plural(d.Peak, "byte"), plural(d.LowerBound, "byte"), verdict))
}

func (d *drawing) axes() {
	d.printf(`<rect x="%d" y="%d" width="%d" height="%d" fill="#f8f9fb" stroke="#9aa5b1"/>`, plotLeft, plotTop, plotWidth, plotHeight)
	step := int64(1)
	for d.height/step > 8 {
		step *= 2
	}
	for i := range d.height/step + 1 {
		d.printf(`<path d="M%d %.1fh-5" stroke="#9aa5b1"/>`, plotLeft, d.y(i*step))
		d.text(plotLeft-8, d.y(i*step)+4, `text-anchor="end"`, size(i*step))
	}
	// Ticks come at 1, 2 or 5 times a power of ten, far enough apart for their labels.
	room := uint64(plotWidth / (8*max(len(fmt.Sprint(d.start)), len(fmt.Sprint(d.end))) + 48))
	step = 1
	for i := 0; uint64(d.end-d.start)/uint64(step) > room; i++ {
		step *= 2
		if i%3 == 1 {
			step += step / 4
		}
	}
	for i := d.start / step; i <= d.end/step && i >= d.start/step; i++ { // i may wrap
		if time := i * step; d.start <= time && time <= d.end {
			d.printf(`<path d="M%.1f %dv5" stroke="#9aa5b1"/>`, d.x(time), bottom)
			d.text(d.x(time), bottom+19, `text-anchor="middle"`, fmt.Sprint(time))
		}
	}
	d.text(plotLeft+plotWidth/2, bottom+38, `text-anchor="middle"`, "time")
	d.text(-(plotTop + plotHeight/2), 18, `text-anchor="middle" transform="rotate(-90)"`, "address")
	d.text(plotLeft, bottom+58, `fill="#616e7c"`,
		"Orange: live at the fullest moment. Point at a buffer for its name, size and offset.")
}

func (d *drawing) buffers(live []int) {
	number := make([]int, len(d.Buffers))
	for n, i := range live {
		number[i] = n + 1
	}
	blues := []string{"#c3dafe", "#a9c7ee", "#d6e6f7", "#b7d7e8"}
	d.printf(`<g font-family="monospace" font-size="11" text-anchor="middle">`)
	for i, b := range d.Buffers {
		x, y := d.x(b.Lower), d.y(d.Offsets[i]+b.Size)
		width, height := d.x(b.Upper)-x, d.y(d.Offsets[i])-y
		fill, tag := blues[i%len(blues)], ""
		if number[i] > 0 {
			fill = "#fbc77d"
			if number[i] <= listRows {
				tag = fmt.Sprintf("[%d]", number[i])
			}
		}
		d.printf(`<g><title>%s&#10;%s at %d, live from %d up to %d</title><rect x="%.2f" y="%.2f" width="%.2f" height="%.2f" fill="%s" stroke="#52606d" stroke-width="%.2f"/>`,
			escape(b.ID), plural(b.Size, "byte"), d.Offsets[i], b.Lower, b.Upper, x, y, width, height, fill, min(0.5, width/8, height/4))
		d.label(x+width/2, y+height/2, width, height, tag, b.ID)
		d.printf(`</g>`)
	}
	d.printf(`</g>`)
}

// label writes as much of a tag and a name as fits around x and y, upright if that shows more.
func (d *drawing) label(x, y, width, height float64, tag, name string) {
	if min(width, height) < letterHeight {
		return
	}
	var attributes string
	room := func() int { return int((width-4)/letterWidth) - len(tag) - min(len(tag), 1) }
	if letters := len([]rune(name)); height > width && room() < letters {
		attributes = fmt.Sprintf(`transform="rotate(-90 %.1f %.1f)"`, x, y)
		width = height
	}
	switch {
	case room() >= min(len([]rune(name)), 5):
		d.text(x, y+4, attributes, strings.TrimSpace(tag+" "+shorten(name, room())))
	case tag != "" && room() >= -1:
		d.text(x, y+4, attributes, tag)
	}
}

// shorten keeps the end of a long name, where the names of tensors differ most.
func shorten(name string, letters int) string {
	if len([]rune(name)) > letters {
		name = strings.TrimSuffix(name, "_output_0") // PyTorch ends nearly every name so
	}
	if r := []rune(name); len(r) > letters {
		return "…" + string(r[len(r)-letters+1:])
	}
	return name
}

func (d *drawing) limits() {
	level := func(address int64, colour string, x float64, anchor, name string) {
		d.printf(`<path d="M%d %.1fh%d" stroke="%s" stroke-width="1.5" stroke-dasharray="6 3"/>`, plotLeft, d.y(address), plotWidth, colour)
		d.text(x, d.y(address)-6, fmt.Sprintf(`text-anchor="%s" font-weight="bold" fill="%s"`, anchor, colour), name+" "+size(address))
	}
	if d.Capacity > 0 && d.Capacity <= d.height {
		level(d.Capacity, "#14803c", plotLeft+plotWidth, "end", "capacity")
	}
	level(d.Peak, "#c81e1e", plotLeft, "start", "peak")
}

// strip charts the live bytes under the plan, with the fullest moment picked out.
func (d *drawing) strip(fullest, most int64) {
	var outline strings.Builder
	for _, l := range d.loads {
		fmt.Fprintf(&outline, "H%.1fV%.1f", d.x(l.time), bottom-stripHeight*float64(l.bytes)/float64(d.height))
	}
	d.printf(`<rect x="%d" y="%d" width="%d" height="%d" fill="#f8f9fb" stroke="#9aa5b1"/>`, plotLeft, stripTop, plotWidth, stripHeight)
	d.printf(`<path d="M%d %d%sz" fill="#9fb3c8"/>`, plotLeft, bottom, outline.String())
	d.text(plotLeft-8, stripTop+stripHeight/2+4, `text-anchor="end"`, "live bytes")
	if i := slices.IndexFunc(d.loads, func(l load) bool { return l.time > fullest }); i > 0 {
		height := stripHeight * float64(most) / float64(d.height)
		d.printf(`<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="#f0940a"/>`,
			d.x(fullest), bottom-height, max(d.x(d.loads[i].time)-d.x(fullest), 2), height)
	}
}

func (d *drawing) list(time, bytes int64, live []int) {
	d.text(listLeft, plotTop+8, `font-size="13" font-weight="bold"`, fmt.Sprintf("Fullest at time %d: %s", time, size(bytes)))
	for n, i := range live[:min(len(live), listRows+1)] {
		name, own := fmt.Sprintf("%4s %s", fmt.Sprintf("[%d]", n+1), shorten(d.Buffers[i].ID, 34)), d.Buffers[i].Size
		if n == listRows {
			name, own = fmt.Sprintf("     %d more", len(live)-n), bytes
		}
		y := float64(plotTop + 32 + n*rowHeight)
		d.printf(`<rect x="%d" y="%.1f" width="%.1f" height="%d" fill="#fde8c8"/>`, listLeft, y-13,
			listWidth*min(1, float64(own)/float64(d.Buffers[live[0]].Size)), rowHeight-2)
		d.text(listLeft+2, y, `font-family="monospace" font-size="11" xml:space="preserve"`, name)
		d.text(listLeft+listWidth-4, y, `text-anchor="end"`, size(own))
		bytes -= own
	}
}
