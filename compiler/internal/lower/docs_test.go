package lower

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestTheManualListsExactlyTheSupportedOperators(t *testing.T) {
	page, err := os.ReadFile("../../../docs/reference/onnx.md")
	if err != nil {
		t.Fatal(err)
	}
	_, rest, _ := strings.Cut(string(page), "| Kind | Operators |\n| --- | --- |\n")
	rows, _, _ := strings.Cut(rest, "\n\n")
	var listed []string
	for row := range strings.Lines(rows) {
		listed = append(listed, strings.Fields(strings.Split(row, "|")[2])...)
	}
	supported := operators()
	for name := range supported {
		if !slices.Contains(listed, name) {
			t.Errorf("%s is not listed", name)
		}
	}
	if len(listed) != len(supported) {
		t.Errorf("%d operators are listed, and %d supported", len(listed), len(supported))
	}
}
