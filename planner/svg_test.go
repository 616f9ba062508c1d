package planner_test

import (
	"bytes"
	"encoding/xml"
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/planner"
)

// svgText draws p, and returns the text in the picture.
func svgText(t *testing.T, title string, p planner.Problem) string {
	t.Helper()
	s, err := planner.Solve(t.Context(), p, planner.Options{})
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	if err := planner.WriteSVG(&out, title, p, s); err != nil {
		t.Fatal(err)
	}
	if svg := out.String(); strings.Contains(svg, "NaN") || strings.Contains(svg, "Inf") || strings.Contains(svg, "%!") {
		t.Errorf("a bad number in\n%s", svg)
	}
	var text strings.Builder
	for d := xml.NewDecoder(&out); ; {
		token, err := d.Token()
		if errors.Is(err, io.EOF) {
			return text.String()
		}
		if err != nil {
			t.Fatal(err)
		}
		switch token := token.(type) {
		case xml.StartElement:
			if !slices.Contains([]string{"svg", "title", "g", "rect", "path", "text"}, token.Name.Local) {
				t.Errorf("the picture holds a <%s>", token.Name.Local)
			}
		case xml.CharData:
			text.Write(token)
		}
	}
}

func TestTheSVGNamesThePeakAndKeepsNamesAsText(t *testing.T) {
	const name = `</title><script>&"%d`
	p := planner.Problem{Buffers: []planner.Buffer{buffer("early\x00\xff", 0, 2, 1024), buffer(name, 2, 5, 2048), buffer("small", 1, 4, 512)}}
	text := svgText(t, name, p)
	for _, want := range []string{"peak 2,560 bytes", "; proved optimal", "Fullest at time 2: 2.50 KiB", "[1] " + name, "[2] small"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in\n%s", want, text)
		}
	}
}

func TestTheSVGCopesWithExtremes(t *testing.T) {
	for _, buffers := range [][]planner.Buffer{
		nil,
		{buffer("empty", 0, 1, 0)},
		{buffer("vast", math.MinInt64, math.MaxInt64, maxBytes)},
		{buffer("late", math.MaxInt64-2, math.MaxInt64, 1)},
	} {
		if text := svgText(t, "", planner.Problem{Buffers: buffers}); !strings.Contains(text, "peak") {
			t.Errorf("%v: no peak in\n%s", buffers, text)
		}
	}
}
