package access_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func TestARevokedTokenStopsAtOnceOnEveryNode(t *testing.T) {
	t.Parallel()
	c, admin := guarded(t, 3)
	secret := issue(t, admin, "ci", artifact.RoleWrite)
	var lines []*line
	for _, n := range c.Nodes {
		l := dial(t, redisAddress(n))
		if lines = append(lines, l); l.redis("AUTH", secret) != "+OK" || l.redis("SET", "k", "v") != "+OK" {
			t.Fatalf("node %s does not know a new token", n.ID)
		}
	}
	watch := dial(t, c.Nodes[2].Address)
	_, err := io.WriteString(watch, "GET /v1/watch?feed=objects HTTP/1.1\r\nHost: node\r\nAuthorization: Bearer "+secret+"\r\n\r\n")
	must(t, err)
	events, err := http.ReadResponse(watch.in, nil)
	must(t, err)
	defer events.Body.Close()

	must(t, admin.RevokeToken(t.Context(), "ci"))
	for i, n := range c.Nodes {
		if reply := lines[i].redis("GET", "k"); !strings.HasPrefix(reply, "-NOAUTH") {
			t.Errorf("an open connection to %s still gets %q", n.ID, reply)
		}
		if a := ask(t, n, "GET /cache/redis/k", nil, bearer(secret)...); a.Reason != artifact.Unauthorized {
			t.Errorf("node %s answers %+v", n.ID, a)
		}
	}
	must(t, admin.PutObject(t.Context(), "a", "later", strings.NewReader("x"), 1))
	if seen, err := io.ReadAll(events.Body); events.StatusCode != http.StatusOK || err != nil || bytes.Contains(seen, []byte("later")) {
		t.Errorf("the watch gave %s, %q, %v", events.Status, seen, err)
	}
}

func TestANodeThatMissedARevocationDoesNotAcceptTheToken(t *testing.T) {
	t.Parallel()
	c, admin := guarded(t, 3)
	secret, away := issue(t, admin, "ci", artifact.RoleWrite), c.Nodes[2]
	redis := dial(t, redisAddress(away))
	if redis.redis("AUTH", secret) != "+OK" || redis.redis("SET", "k", "v") != "+OK" {
		t.Fatal("the token does not work")
	}
	away.Signal(syscall.SIGSTOP)
	must(t, c.Nodes[0].Client(client.WithToken(root)).RevokeToken(t.Context(), "ci"))
	c.Nodes[0].Kill()
	c.Nodes[1].Kill()
	away.Signal(syscall.SIGCONT)

	// It may yet find the revocation among what was sent to it, but has nobody to ask.
	if reply := redis.redis("GET", "k"); reply != "$-1" {
		t.Errorf("Redis answers %q, want a miss", reply)
	}
	if a := ask(t, away, "GET /cache/redis/k", nil, bearer(secret)...); a.Reason != artifact.Unavailable {
		t.Errorf("HTTP answers %+v", a)
	}
	if reply := redis.redis("SET", "k", "w"); !strings.HasPrefix(reply, "-LOADING") {
		t.Errorf("a Redis write gets %q", reply)
	}
	if a := ask(t, away, "GET /cache/redis/k", nil, bearer(root)...); a.status != http.StatusOK {
		t.Errorf("the admin token needs no quorum, but gets %+v", a)
	}
}

func TestOnlyANodeWithTheTokenJoinsAndTheTokenCanBeChanged(t *testing.T) {
	t.Parallel()
	c, admin := guarded(t, 1)
	first := c.Nodes[0]
	stranger := c.Add("--join", first.Address)
	joiner := c.Add("--join", first.Address, "--replica", "--token", "the-next-secret-of-the-cluster", "--second-token", root)
	stranger.Start()
	joiner.Start()
	for _, n := range []*testcluster.Node{stranger, joiner} {
		n.WaitLog("is not a node with the same ARTIFACTD_TOKEN")
	}
	stranger.Kill()
	first.Stop()
	first.Flags = append(first.Flags, "--second-token", "the-next-secret-of-the-cluster")
	first.Start()
	joiner.WaitReady()
	must(t, admin.RemoveNode(t.Context(), joiner.ID, false))

	records, err := admin.AuditLog(t.Context(), 0)
	must(t, err)
	if got, want := summary(records), []string{" node-join n3", "(admin) node-remove n3"}; !slices.Equal(got, want) {
		t.Errorf("the audit log is %q, want %q", got, want)
	}
}

// summary gives each record's token, action and the first word of its subject.
func summary(records []artifact.AuditRecord) (lines []string) {
	for _, r := range records {
		lines = append(lines, r.Token+" "+r.Action+" "+strings.Fields(r.Subject)[0])
	}
	return lines
}

func TestChangesAreAuditedAndNoSecretIsKept(t *testing.T) {
	t.Parallel()
	c, admin := guarded(t, 2, "--log-level", "debug")
	env := []string{"ARTIFACT_SERVER=" + c.Servers(), "ARTIFACT_TOKEN=" + root + "\r\n"}
	secret, err := ctl(t, env, "token", "create", "ci", "--role", "write,execute", "--namespace", "codes", "--expires", "2d")
	must(t, err)
	tokens, err := admin.Tokens(t.Context())
	if err != nil || len(tokens) != 1 || tokens[0].Expires.Sub(tokens[0].Created).Hours() != 48 || len(tokens[0].Roles) != 2 {
		t.Fatalf("the tokens are %+v, %v", tokens, err)
	}

	p, open := publication(t, "m", []byte("program"))
	for _, n := range c.Nodes { // the second changes nothing, and so leaves no record
		_, err = n.Client(client.WithToken(secret)).Publish(t.Context(), p, open)
		must(t, err)
	}
	if state, err := admin.State(t.Context(), p.Code.Hash); err != nil || state.Entries[0].Publisher != "ci" {
		t.Errorf("the state is %+v, %v", state, err)
	}
	for i, strategy := range []artifact.Strategy{{Own: artifact.RunOnly}, {Own: artifact.Skip}} { // one goes through a follower
		_, err = c.Nodes[i].Client(client.WithToken(secret)).SetStrategy(t.Context(), p.Code.Hash, strategy)
		must(t, err)
	}
	_, _, err = admin.Reset(t.Context(), p.Code.Hash, true)
	must(t, err)
	_, err = ctl(t, env, "token", "revoke", secret)
	wantError(t, err, "that is a token's secret")
	_, err = ctl(t, env, "token", "revoke", "ci")
	must(t, err)

	records, err := admin.AuditLog(t.Context(), 0)
	must(t, err)
	code := p.Code.Hash.String()
	want := []string{"(admin) token-create ci", "ci publish " + code, "ci strategy " + code, "ci strategy " + code, "(admin) reset " + code, "(admin) token-revoke ci"}
	if got := summary(records); !slices.Equal(got, want) || records[1].Address != "127.0.0.1" {
		t.Errorf("the audit log is %+v, want %q", records, want)
	}
	if text, err := ctl(t, env, "audit", "--after", "5"); err != nil || strings.Count(text, "\n") != 1 || !strings.Contains(text, "token-revoke") {
		t.Errorf("audit printed %q, %v", text, err)
	}

	for _, n := range c.Nodes {
		n.Kill()
	}
	must(t, filepath.WalkDir(filepath.Dir(c.Nodes[0].Dir), func(path string, entry fs.DirEntry, err error) error { // logs too
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		if bytes.Contains(content, []byte(secret)) || bytes.Contains(content, []byte(root)) {
			t.Errorf("%s holds a secret", path)
		}
		return err
	}))
}

func TestARestoreBringsNoTokenBackAndTakesNoneAway(t *testing.T) {
	t.Parallel()
	c, admin := guarded(t, 1)
	leaked, kept := issue(t, admin, "leaked", artifact.RoleRead), issue(t, admin, "kept", artifact.RoleAdmin)
	must(t, admin.PutObject(t.Context(), "a", "k", strings.NewReader("v"), 1))
	var backup bytes.Buffer
	must(t, admin.Backup(t.Context(), &backup))
	must(t, errors.Join(admin.RevokeToken(t.Context(), "leaked"), admin.DeleteObject(t.Context(), "a", "k")))
	_, err := c.Client(client.WithToken(kept)).Restore(t.Context(), bytes.NewReader(backup.Bytes()), int64(backup.Len()))
	must(t, err)

	for secret, want := range map[string]int{leaked: http.StatusUnauthorized, kept: http.StatusOK} {
		if a := ask(t, c.Nodes[0], "GET /cache/a/k", nil, bearer(secret)...); a.status != want {
			t.Errorf("got %+v, want %d", a, want)
		}
	}
	records, err := admin.AuditLog(t.Context(), 2)
	if got, want := summary(records), []string{"(admin) token-revoke leaked", "kept restore the"}; !slices.Equal(got, want) {
		t.Errorf("the audit log ends with %q, want %q: %v", got, want, err)
	}
}

func TestBadTokenRequestsAreRefused(t *testing.T) {
	t.Parallel()
	c, admin := guarded(t, 1)
	issue(t, admin, "taken", artifact.RoleRead)
	for args, words := range map[string]string{
		"create taken":                         "named taken already",
		"create (admin)":                       "a token's name is",
		"create a --role owner":                `"owner" is not a role`,
		"create a --role admin --namespace x":  "cannot be limited",
		"create a --namespace x*y":             "a * before its end",
		"create a --namespace x,":              "a namespace has 1 to",
		"create a --expires 0":                 "--expires is a duration",
		"create a --expires 9999999999999999d": "up to 100 years",
		"revoke absent":                        "no token named absent",
	} {
		_, err := ctl(t, []string{"ARTIFACT_SERVER=" + c.Servers(), "ARTIFACT_TOKEN=" + root}, strings.Fields("token "+args)...)
		wantError(t, err, words)
	}
	_, err := ctl(t, []string{"ARTIFACT_SERVER=" + testcluster.Start(t, 1).Servers()}, "token", "create", "a")
	wantError(t, err, "authentication is off")
}

func TestAMisspeltFieldDoesNotWidenARequest(t *testing.T) {
	t.Parallel()
	c, _ := guarded(t, 1)
	for line, body := range map[string]string{
		"POST /v1/tokens":                     `{"name":"a","roles":["write"],"namespace":["x"],"sha256":"` + hash + `"}`,
		"POST /v1/invalidate":                 `{"roots":[{"kind":"name","to":"m"}],"dryrun":true}`,
		"PUT /v1/codes/" + hash + "/strategy": `{"` + strings.Repeat("own", 1000) + `":"run-only"}`,
	} {
		a := ask(t, c.Nodes[0], line, strings.NewReader(body), bearer(root)...)
		if a.Reason != artifact.Invalid || !strings.Contains(a.Message, "unknown field") || len(a.Message) > 300 {
			t.Errorf("%s: %+v", line, a)
		}
	}
}

func TestTheAdminTokenComesFromAFileAsAnEditorSavesIt(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(file, []byte("\r\n"), 0o600))
	n := testcluster.New(t).Add("--token-file", file)
	if n.Start(); n.Wait() != 2 {
		t.Errorf("a blank token must not turn authentication off:\n%s", n.Log())
	}
	must(t, os.WriteFile(file, []byte("\ufeff"+root+"\r\n"), 0o600))
	n.Start()
	n.WaitReady()
	if with, without := ask(t, n, "GET /v1/tokens", nil, bearer(root)...), ask(t, n, "GET /v1/tokens", nil); with.status != 200 || without.status != 401 {
		t.Errorf("with the token %+v, and without %+v", with, without)
	}
}
