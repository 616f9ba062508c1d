package cluster_test

import (
	"reflect"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/testbucket"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

func TestWithTheBucketDownWorkersRunWhatTheyHaveOrCanCompile(t *testing.T) {
	t.Parallel()
	const width = 256
	inputs := []artifact.Tensor{artifact.NewTensor(artifact.Float32, []int64{1, width}, append(make([]float32, width-1), 1))}
	for name, fault := range map[string]testbucket.Fault{"down": dropConnections, "hung": neverAnswer} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, prefix := startWithBucket(t, 2)
			model, unknown := onnxtest.Layers(width, 1, 2).Save(t), onnxtest.Layers(width, 3).Save(t)
			newWorker := func(env ...string) *testworker.Worker { return testworker.New(t, c.Servers(), env...) }
			newWorker().Do("load", model, "--name", "layers")
			warm := newWorker(testworker.NoCC)
			want := warm.StartRun(inputs, "layers").Outputs()
			wantRun := func(p *testworker.Process, compiles int) {
				t.Helper()
				if got := p.Report().Compiles; got != compiles || !reflect.DeepEqual(p.Outputs(), want) {
					t.Errorf("%q compiled %d entries, not %d, or gave other outputs:\n%s", p.Args[1:], got, compiles, p.Log())
				}
			}
			emptyCaches(t, c.Nodes...)

			prefix.SetFault(fault)
			wantRun(warm.StartRun(inputs, "layers"), 0)
			wantRun(newWorker().StartRun(inputs, model), 1)
			newWorker().StartRun(inputs, "layers").Expect(1, "the bucket "+prefix.URL())
			newWorker().Start("load", unknown).Expect(1, "the bucket "+prefix.URL())
			if report := newWorker().StartRun(inputs, unknown).Report(); report.Compiles != 1 {
				t.Errorf("a model that cannot be stored gave %+v", report)
			}

			prefix.SetFault(nil)
			for _, n := range c.Nodes {
				n.WaitLog("the bucket works again")
			}
			wantRun(newWorker(testworker.NoCC).StartRun(inputs, "layers"), 0)
		})
	}
}
