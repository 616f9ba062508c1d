// Package property runs property tests on a fixed seed, so that none fails by chance.
// The flag -rapid.seed picks another, and -rapid.seed=0 a new one each time.
package property

import (
	"flag"
	"testing"

	"pgregory.net/rapid"
)

func init() { // before the flags are parsed
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("1")
	}
}

// Check fails the test if it finds a case for which holds fails.
func Check(t *testing.T, holds func(*rapid.T)) {
	t.Helper()
	rapid.Check(t, holds) //nolint:forbidigo // the one place
}
