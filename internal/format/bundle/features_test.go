package bundle

import (
	"reflect"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/cpu"

	"github.com/artifactd/artifactd/artifact"
)

// It changes a global, so it must not be parallel.
func TestKnownFeaturesAreThoseThatAHostCanReport(t *testing.T) {
	actual := cpu.X86
	defer func() { cpu.X86 = actual }()
	for _, field := range reflect.ValueOf(&cpu.X86).Elem().Fields() {
		if field.Kind() == reflect.Bool {
			field.SetBool(runtime.GOARCH == "amd64")
		}
	}
	if all, known := artifact.Host().Features, knownFeatures[runtime.GOARCH]; !slices.Equal(all, known) {
		t.Errorf("a CPU with every feature reports %q, and a bundle may ask for %q", all, known)
	}
}
