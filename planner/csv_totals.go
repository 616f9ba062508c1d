package planner

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

var totalLabel = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)^(grand |sub-?)?totals?\b[^_./]*$`)
})

// columnSums are what a spreadsheet would show under the buffers so far.
type columnSums struct {
	lower, upper, size, largest int64
	rows                        int
}

func (s *columnSums) add(b Buffer) {
	s.lower, s.upper, s.size = s.lower+b.Lower, s.upper+b.Upper, s.size+b.Size
	s.largest, s.rows = max(s.largest, b.Size), s.rows+1
}

// holdsTotals reports whether a row is a spreadsheet's sum of the buffers above it, which only the
// last may be. A real buffer may be named "total", or be as large as all the others together,
// so a row that could be either is an error.
func (h header) holdsTotals(cells []string, sum columnSums, isLast bool) (bool, error) {
	if sum.rows == 0 || !isLast && (sum.rows == 1 || !totalLabel().MatchString(cellAt(cells, slices.Index(h.names, "id")))) {
		return false, nil
	}
	cell := func(name string) string { return cellAt(cells, slices.Index(h.names, name)) }
	emptyOr := func(name string, want int64) bool {
		n, err := h.number(cell(name))
		return cell(name) == "" || err == nil && n == want
	}
	size, err := h.number(cell("size"))
	id := cell("id")
	addsUp := err == nil && size == sum.size && emptyOr("lower", sum.lower) && emptyOr("upper", sum.upper)
	labelled := totalLabel().MatchString(id)
	noLifetime := cell("lower") == "" && cell("upper") == ""
	// Under another label, as in another language, the sums of several rows are hardly a coincidence.
	otherLabel := strings.EqualFold(id, "sum") || sum.rows > 2
	switch {
	case !isLast && addsUp:
		return false, fmt.Errorf("%.40q looks like a row of totals; delete it and any other summary rows, or rename it if it is a buffer", id)
	case !isLast:
	case addsUp && (labelled || id == ""), labelled && noLifetime:
		return true, nil
	case addsUp && otherLabel, labelled && size > sum.largest:
		return false, fmt.Errorf("%.40q looks like a row of totals; delete it, or move it up if it is a buffer", id)
	}
	return false, nil
}
