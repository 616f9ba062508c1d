package session

import (
	"errors"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/precompile"
)

func TestASessionWorksInItsScopes(t *testing.T) {
	data := t.TempDir()
	t.Setenv("ARTIFACT_SCOPE", "main")
	call := func(given map[string]string) error {
		given["server"], given["data"], given["cache"] = "", data, t.TempDir()
		opts, err := ParseOptions(given)
		if err != nil {
			return err
		}
		s, err := Open(t.Context(), "", adder(1), opts)
		if err != nil {
			return err
		}
		defer s.Close()
		_, err = added(t.Context(), s)
		return err
	}
	testcluster.Must(t, call(map[string]string{}))
	for scope, want := range map[string]error{"pr,main": nil, "pr": precompile.ErrMiss, "": artifact.Invalid, "a/b": artifact.Invalid} {
		if err := call(map[string]string{"scope": scope, "run_only": "true"}); !errors.Is(err, want) {
			t.Errorf("in %q: got %v, want %v", scope, err, want)
		}
	}
}
