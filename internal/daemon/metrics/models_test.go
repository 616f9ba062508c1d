package metrics

import (
	"fmt"
	"testing"
)

func TestModelsPastTheLimitShareOneLabel(t *testing.T) {
	labels, seen := modelLabels{known: map[string]bool{}}, map[string]int{}
	for i := range 6 * maxModels {
		seen[labels.of(fmt.Sprint("m", i%(3*maxModels)))]++
	}
	if len(seen) != maxModels+1 || seen["m0"] != 2 || seen["other"] != 4*maxModels {
		t.Errorf("there are %d labels; the first was used %d times, and other %d", len(seen), seen["m0"], seen["other"])
	}
}
