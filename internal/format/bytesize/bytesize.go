// Package bytesize reads a size in a flag or a setting, such as 1048576 or 1.5GiB.
package bytesize

import (
	"errors"
	"regexp"

	"github.com/dustin/go-humanize"
)

var decimalComma = regexp.MustCompile(`,(\d{0,2}|\d{4,})(\D|$)`)

// Parse is [humanize.ParseBytes], but refuses a comma that does not group
// thousands. That function drops every comma, and so reads 1,5GiB as 15 GiB.
func Parse(text string) (uint64, error) {
	if decimalComma.MatchString(text) {
		return 0, errors.New("decimals follow a point, not a comma")
	}
	return humanize.ParseBytes(text)
}
