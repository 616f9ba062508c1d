package callwire_test

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/callwire"
	"github.com/artifactd/artifactd/internal/testing/capped"
)

const lineBytes, lineValues = 16 << 20, 1 << 20

func allocate(size int64) ([]byte, error) { return make([]byte, size), nil }

func TestALineAtItsLimitsIsRead(t *testing.T) {
	capped.NeedLarge(t)
	const tensor = `{"dtype":"bool","shape":[1]}`
	line := `{"tensors":[` + tensor + strings.Repeat(","+tensor, lineValues/2-1) + `],"seed":7}`
	line = strings.Replace(line, `,"shape":[1]`, "", 1) // one value fewer, and a scalar
	body := line + strings.Repeat(" ", lineBytes-len(line)-1) + "\n" + strings.Repeat("\x01", lineValues/2)
	capped.Run(t, 16*lineBytes, func() {
		var call artifact.Call
		tensors, err := callwire.Decode(strings.NewReader(body), int64(len(body)), &call, allocate)
		if err != nil || len(tensors) != lineValues/2 || call.Seed != 7 {
			t.Errorf("got %d tensors and the seed %d, %v", len(tensors), call.Seed, err)
		}
	})
}

func TestALinePastItsLimitsIsRefused(t *testing.T) {
	for want, body := range map[string]io.Reader{
		"longer than 16777216 bytes": capped.Endless(' '),
		"over 1048576 values":        strings.NewReader(`{"tensors":[{}` + strings.Repeat(",{}", 5*lineValues) + "]}\n"),
	} {
		capped.Run(t, 5*lineBytes, func() {
			_, err := callwire.Decode(body, 1<<40, new(artifact.Call), allocate)
			if !errors.Is(err, artifact.TooLarge) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		})
	}
}
