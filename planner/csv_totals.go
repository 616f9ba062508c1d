package planner

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var totalLabel = regexp.MustCompile(`(?i)^(grand |sub-?)?totals?\b[^_./]*$`)

// holdsTotals reports whether a file's last row is a spreadsheet's sum of the
// buffers above it. A real buffer may be named "total", or be as large as all the
// others together, so a row that could be either is an error.
func (h header) holdsTotals(cells []string, above []Buffer) (bool, error) {
	if len(above) == 0 {
		return false, nil
	}
	var sum Buffer
	var largest int64
	for _, b := range above {
		sum.Lower, sum.Upper, sum.Size = sum.Lower+b.Lower, sum.Upper+b.Upper, sum.Size+b.Size
		largest = max(largest, b.Size)
	}
	cell := func(name string) string { return cellAt(cells, slices.Index(h.names, name)) }
	emptyOr := func(name string, want int64) bool {
		n, err := h.number(cell(name))
		return cell(name) == "" || err == nil && n == want
	}
	size, err := h.number(cell("size"))
	id := cell("id")
	addsUp := err == nil && size == sum.Size && emptyOr("lower", sum.Lower) && emptyOr("upper", sum.Upper)
	labelled := totalLabel.MatchString(id)
	noLifetime := cell("lower") == "" && cell("upper") == ""
	// Under another label, as in another language, three sums of several rows are no coincidence.
	otherLabel := strings.EqualFold(id, "sum") || len(above) > 2 && sum.Lower != 0
	switch {
	case addsUp && (labelled || id == ""), labelled && noLifetime:
		return true, nil
	case addsUp && otherLabel, labelled && size > largest:
		return false, fmt.Errorf("%.40q looks like a row of totals; delete it, or move it up if it is a buffer", id)
	}
	return false, nil
}
