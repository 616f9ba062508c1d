package access_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// ctlJSON runs artifactctl, and decodes what it prints.
func ctlJSON[T any](t *testing.T, env []string, args ...string) (value T) {
	t.Helper()
	output, err := ctl(t, env, append(args, "--json")...)
	must(t, err)
	must(t, json.Unmarshal([]byte(output), &value))
	return value
}

func (v visitor) env() []string {
	return []string{"ARTIFACT_SERVER=" + v.node.URL(), "ARTIFACT_TOKEN=" + v.secret}
}

// put stores an object whose content no other has, and returns the status.
func (v visitor) put(path string, size int) int {
	return ask(v.t, v.node, "PUT "+path, bytes.NewReader(sample.Bytes(v.secret+path, size)), bearer(v.secret)...).status
}

func (v visitor) keys(namespace string) (keys []string) {
	page, err := v.node.Client(client.WithToken(v.secret)).Objects(v.t.Context(), namespace, "", "", 1000)
	must(v.t, err)
	for _, o := range page.Writes {
		keys = append(keys, o.Key)
	}
	return keys
}

func (v visitor) awaitKeys(namespace string, want ...string) {
	v.t.Helper()
	testcluster.Eventually(v.t, func() error {
		if got := v.keys(namespace); !slices.Equal(got, want) {
			return fmt.Errorf("%s has %q, want %q", namespace, got, want)
		}
		return nil
	})
}

func wantText(t *testing.T, env []string, args string, words ...string) string {
	t.Helper()
	output, err := ctl(t, env, strings.Fields(args)...)
	must(t, err)
	for _, word := range words {
		if !strings.Contains(output, word) {
			t.Errorf("%s prints no %q:\n%s", args, word, output)
		}
	}
	return output
}

func TestATeamPastItsQuotaEvictsOnlyItsOwn(t *testing.T) {
	t.Parallel()
	c, admin := guarded(t, 3, "--max-size", "2MB")
	operator := visitor{t: t, node: c.Nodes[0], secret: root}
	quiet := newVisitor(t, c.Nodes[1], artifact.Grant{Name: "quiet", Scopes: []string{"quiet"}})
	busy := newVisitor(t, c.Nodes[2], artifact.Grant{Name: "busy", Scopes: []string{"busy"}})
	wantText(t, operator.env(), "quota busy 350kB", "busy")
	wantText(t, operator.env(), "quota ccache 150kB", "ccache")
	_, err := ctl(t, busy.env(), "quota", "busy", "1GB")
	wantError(t, err, "admin")

	quiet.put("/cache/n/oldest", 100_000)
	for i := range 30 { // half as much again as the store holds
		busy.put(fmt.Sprintf("/cache/n/%02d", i), 100_000)
	}
	operator.put("/cache/ccache/a", 100_000)
	operator.put("/cache/ccache/b", 100_000)
	if status := busy.put("/cache/n/huge", 400_000); status != http.StatusRequestEntityTooLarge {
		t.Errorf("an object above the quota: %d", status)
	}
	busy.awaitKeys("n", "27", "28", "29")
	operator.awaitKeys("ccache", "b")
	quiet.awaitKeys("n", "oldest")

	const each = 100_000 + 128 + 3
	own := ctlJSON[artifact.SpaceReport](t, busy.env(), "du")
	want := artifact.SpaceReport{
		Scopes:     []artifact.SpaceUse{{Scope: "busy", Objects: 3, Bytes: 3 * each, Quota: 350_000}},
		Namespaces: []artifact.SpaceUse{{Scope: "busy", Namespace: "n", Objects: 3, Bytes: 3 * each}},
		Quotas:     []artifact.Quota{{Scope: "busy", Limit: 350_000, Used: 3 * each}},
	}
	if fmt.Sprint(own) != fmt.Sprint(want) {
		t.Errorf("the team sees %+v, want %+v", own, want)
	}
	if usage := ctlJSON[artifact.Status](t, busy.env(), "status").Usage; usage != (artifact.Usage{Objects: 3, Bytes: 3 * each}) {
		t.Errorf("the team's status has %+v", usage)
	}
	limited := visitor{t: t, node: c.Nodes[0], secret: issue(t, admin, "limited", artifact.RoleRead, "bazel")}
	if output := wantText(t, limited.env(), "du"); strings.Contains(output, "ccache") || strings.Contains(output, "busy") || strings.Contains(output, "gc would") {
		t.Errorf("a token for another namespace sees:\n%s", output)
	}
	wantText(t, operator.env(), "du", "quiet", "busy", "ccache", "gc would free")
	wantText(t, operator.env(), "quota ccache none")
	if quotas := ctlJSON[[]artifact.Quota](t, operator.env(), "quota", "namespace:busy", "none"); fmt.Sprint(quotas) != fmt.Sprint(want.Quotas) {
		t.Errorf("the quotas left are %+v", quotas)
	}
	wantText(t, operator.env(), "audit", "set-quotas", `[scope=busy namespace="" limit=350000`)
	wantText(t, operator.env(), "verify")
}

func TestQuotasAndDuInTheEmbeddedStore(t *testing.T) {
	t.Parallel()
	const model = "../../examples/digits/digits.onnx"
	env := []string{"ARTIFACT_DATA=" + t.TempDir(), "ARTIFACT_SCOPE=team"}
	wantText(t, env, "du", "nothing is stored")
	for args, words := range map[string]string{"team 0": "above 0", "team 1,5GiB": "above 0", "a/b 1GiB": "slash", "scope: 1GiB": "needs the name", "team": "usage", "* 1GiB": "needs a prefix", "team none": "no such quota"} {
		_, err := ctl(t, env, strings.Fields("quota "+args)...)
		wantError(t, err, words)
	}
	wantText(t, env, "quota team 1KiB")
	_, err := ctl(t, env, "load", model)
	wantError(t, err, "quota of 1.0 KiB on scope team")
	wantText(t, env, "quota team 1GiB")
	wantText(t, env, "load "+model)
	wantText(t, env, "du", "digits", "1.0 GiB")
	wantText(t, env, "rm digits")
	space, freed := ctlJSON[artifact.SpaceReport](t, env, "du"), ctlJSON[artifact.Collection](t, env, "gc")
	if len(space.Scopes) > 0 || space.Collectable == 0 || space.Collectable != freed.Bytes {
		t.Errorf("du said %+v, and gc freed %d", space, freed.Bytes)
	}
}

func TestPurgeRemovesWhatARevokedTokenWrote(t *testing.T) {
	t.Parallel()
	c, admin := guarded(t, 1)
	operator := visitor{t: t, node: c.Nodes[0], secret: root}
	good := newVisitor(t, c.Nodes[0], artifact.Grant{Name: "good", Scopes: []string{"main"}})
	bad := newVisitor(t, c.Nodes[0], artifact.Grant{Name: "bad", Scopes: []string{"main", "pr"}})
	publish := func(v visitor, program string) artifact.Digest {
		m := sample.New(program)
		m.Name = "model"
		_, err := v.node.Client(client.WithToken(v.secret)).Publish(t.Context(), m.Publication, m.Open)
		must(t, err)
		return m.Code.Hash
	}
	original := publish(good, "honest")
	publish(bad, "poisoned")
	good.put("/cache/bazel/a", 10)
	bad.put("/cache/bazel/b", 10)
	good.put("/cache/bazel/c", 10)
	bad.put("/scopes/pr/cache/bazel/d", 10)
	bad.ask(nil, "SET k v", "")
	bad.ask(nil, reapiV2+"ActionCache/UpdateActionResult team-a", "")

	first := ctlJSON[artifact.Writes](t, good.env(), "objects", "bazel", "--limit", "1")
	second := ctlJSON[artifact.Writes](t, good.env(), "objects", "bazel", "--limit", "1", "--from", first.Next)
	if w := second.Writes[0]; first.Writes[0].Token != "good" || w.Key != "b" || w.Token != "bad" || w.Time.IsZero() || second.Next != "c" {
		t.Errorf("the pages are %+v and %+v", first, second)
	}
	must(t, admin.RevokeToken(t.Context(), "bad"))
	wantText(t, operator.env(), "purge bad --since 2999-01-01", "removed objects: 0, entries: 0")
	wantText(t, operator.env(), "purge bad --since 1h --dry-run", "bazel/d", "would remove objects: 4, entries: 1, moves of names: 1")
	good.awaitKeys("bazel", "a", "b", "c")
	wantText(t, operator.env(), "purge bad --since 1h", "afterwards it points at "+original.Short(), "removed objects: 4, entries: 1, moves of names: 1")
	good.awaitKeys("bazel", "a", "c")
	if code, err := c.Nodes[0].Client(client.WithToken(good.secret)).Resolve(t.Context(), "model"); err != nil || code != original {
		t.Errorf("the name points at %v: %v", code, err)
	}
	wantText(t, operator.env(), "audit", "bad since=")
	_, err := ctl(t, operator.env(), "purge", good.secret)
	wantError(t, err, "secret")
	_, err = ctl(t, good.env(), "purge", "bad", "--since", "2999-01-01T02:00:00+02:00") // it fails, so ctl returns the warning too
	wantError(t, err, "2999-01-01T00:00:00Z, which is in the future")
}
