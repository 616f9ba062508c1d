package planner

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

var (
	// formatted matches a whole number with a spreadsheet's grouping or zero decimals.
	formatted = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(-?(?:[1-9]\d{0,2}(?:[,.' \x{a0}\x{202f}]\d{3})+|\d+))(?:[.,]00?)?$`)
	})
	// scientific matches a number such as 4.096E+03: its whole part, its decimals and its exponent.
	scientific = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(-?\d+)(?:[.,](\d+))?[eE]\+?(\d{1,3})$`)
	})
)

// number reads a whole number as a spreadsheet or a script writes it.
func (h header) number(cell string) (int64, error) {
	n, err := strconv.ParseInt(cell, 10, 64)
	if errors.Is(err, strconv.ErrSyntax) {
		// Where the decimal mark is a comma, spreadsheets put semicolons between cells.
		decimal := map[rune]string{',': ".", ';': ",", '\t': ".,"}[h.separator]
		if m := formatted().FindStringSubmatch(cell); m != nil && !strings.ContainsAny(m[1], decimal) {
			digits := strings.FieldsFunc(m[1], func(r rune) bool { return r != '-' && (r < '0' || r > '9') })
			n, err = strconv.ParseInt(strings.Join(digits, ""), 10, 64)
		} else if m := scientific().FindStringSubmatch(cell); m != nil {
			exponent, _ := strconv.Atoi(m[3])
			if mayBeRounded(len(m[2]), exponent) {
				return 0, fmt.Errorf("%.40q may have been rounded; write the column with all its digits", cell)
			}
			if decimals := strings.TrimRight(m[2], "0"); len(decimals) <= exponent {
				n, err = strconv.ParseInt(m[1]+decimals+strings.Repeat("0", exponent-len(decimals)), 10, 64)
			}
		}
	}
	switch {
	case cell == "":
		return 0, errors.New("is empty")
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%.40q overflows 64 bits", cell)
	case err != nil:
		return 0, fmt.Errorf("%.40q is not a whole number", cell)
	}
	return n, nil
}

// mayBeRounded reports whether a number's digits stop before its units, as when 1048576 is saved
// as 1.05E+06. Below a thousand it is taken as exact, since 1E+01 is also the shortest way to write ten.
func mayBeRounded(decimals, exponent int) bool { return decimals < exponent && exponent >= 3 }
