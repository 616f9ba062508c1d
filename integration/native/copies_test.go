//go:build linux

package native_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

func TestANodeHoldsALargeInputAndALargeOutputOnce(t *testing.T) {
	t.Parallel()
	const mib = 96
	m := onnxtest.New()
	m.Output(m.Op("Sub", m.Input("x", artifact.Int8, "n"), m.Input("y", artifact.Int8, 1)), artifact.Int8)
	c := testcluster.Start(t, 1, "--allow-remote")
	n := c.Nodes[0]
	testworker.New(t, n.URL()).Do("load", m.Save(t), "--name", "m")
	input, want := make([]byte, mib<<20+3), make([]byte, mib<<20+3)
	_, _ = rand.NewChaCha8([32]byte{}).Read(input)
	for i, b := range input {
		want[i] = b - 2
	}
	before := peakMiB(t, n.PID())

	x := artifact.NewTensor(artifact.Int8, []int64{int64(len(input))}, input)
	answer, err := c.Client().Run(t.Context(), artifact.Call{Code: "m", Inputs: []artifact.Tensor{x, oneByte(2)}})
	if must(t, err); !bytes.Equal(answer.Outputs[0].Data, want) {
		t.Error("/v1/run gave a wrong output")
	}
	// The worker is free, and so its memory, only just after it has sent the answer.
	testcluster.Eventually(t, func() error {
		if !strings.Contains(send(t, n, "GET /metrics", nil), "model_call_duration_seconds_count") {
			return errors.New("the call has not ended")
		}
		return nil
	})
	header := fmt.Sprintf(`{"parameters":{"binary_data_output":true},"inputs":[{"name":"y","datatype":"INT8","shape":[1],"data":[2]},`+
		`{"name":"x","datatype":"INT8","shape":[%d],"parameters":{"binary_data_size":%[1]d}}]}`, len(input))
	got := send(t, n, "POST /v2/models/m/infer", bytes.NewReader(append([]byte(header), input...)), lengthHeader, fmt.Sprint(len(header)))
	if !strings.HasSuffix(got, string(want)) {
		t.Errorf("/v2 gave a wrong output: %.300q", got)
	}
	// A second copy of either would make it three times the size.
	if grown := peakMiB(t, n.PID()) - before; grown > 2*mib+2*mib/3 {
		t.Errorf("an input and an output of %d MiB each took %d MiB", mib, grown)
	}
}
