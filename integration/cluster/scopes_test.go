package cluster_test

import (
	"testing"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

func TestAReleasedNodeTakesNoScopeButTheDefault(t *testing.T) {
	t.Parallel()
	const token = "a-token-that-is-long-enough"
	c := testcluster.New(t, "--token", token)
	useReleased(t, c.Add())
	c.StartAll()
	w := testworker.New(t, c.Servers(), "ARTIFACT_TOKEN="+token)
	before := w.Do("status", "--scope", "default")

	const refusal = "only the default scope can be used"
	w.Start("load", "../../examples/digits/digits.onnx", "--scope", "pr").Expect(1, refusal)
	w.Start("invalidate", "digits", "--scope", "default,main").Expect(1, refusal)
	w.Start("wrap", "--scope", "pr", "--share", "f="+t.TempDir(), "--", "true").Expect(0, refusal)
	w.Start("token", "create", "pr", "--scope", "pr").Expect(1, `unknown field "scopes"`)
	if after := w.Do("status"); after != before {
		t.Errorf("the status was\n%s\nand is\n%s", before, after)
	}
}
