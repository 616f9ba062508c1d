package access_test

import (
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/daemon/httpapi"
	"github.com/artifactd/artifactd/internal/daemon/reapi"
	"github.com/artifactd/artifactd/internal/daemon/redis"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// Who gets in. "inside" may write and execute in the namespaces that the table uses, "outside" in others, and "star" in *.
const (
	nobody    = ""
	admins    = "root admin"
	executors = admins + " execute inside star"
	writers   = admins + " write inside star"
	unlimited = admins + " read write execute star"
	readers   = unlimited + " inside"
	holders   = readers + " outside"
	everybody = holders + " none unknown revoked expired"
)

const hash = "1111111111111111111111111111111111111111111111111111111111111111"

// An endpoint is an HTTP request with its body after " < ", a gRPC method with its instance or resource name, or else a Redis command.
type endpoint struct{ request, admits string }

const (
	reapiV2    = "/build.bazel.remote.execution.v2."
	byteStream = "/google.bytestream.ByteStream/"
)

var endpoints = []endpoint{
	{"GET /healthz", everybody},
	{"GET /readyz", everybody},
	{"GET /v2/health/live", everybody},
	{"GET /v2/health/ready", everybody},

	{"GET /v1/status", holders},
	{"GET /v1/space", holders},
	{"GET /v1/quotas", holders},
	{"GET /metrics", holders},
	{"POST /v1/report", holders},
	{"GET /v1/openapi.yaml", holders},
	{"GET /", holders},
	{"GET /ui/assets/style.css", holders},
	{"GET /ui/overview", holders},
	{"GET /ui/space", holders},
	{"GET /ui/space/counters", holders},
	{"GET /no/such/route", holders},
	{"GET /v2", holders},

	{"GET /v1/resolve?ref=m", readers},
	{"GET /v1/codes", readers},
	{"GET /v1/codes/" + hash, readers},
	{"GET /v1/blobs/" + hash, readers},
	{"GET /v1/blobs/" + hash + "/patch", readers},
	{"POST /v1/blobs/similar", readers},
	{"GET /v1/timeline?ref=m", readers},
	{"GET /v1/history?name=m", readers},
	{"POST /v1/codes/" + hash + `/remove < {"dry_run":true}`, readers},
	{"GET /v1/entries?label=m", readers},
	{`POST /v1/entries/reset < {"job":"j","dry_run":true}`, readers},
	{"GET /v1/watch", readers},
	{"GET /v1/watch?feed=objects", unlimited},
	{`POST /v1/invalidate < {"roots":[{"kind":"name","to":"m"}],"dry_run":true}`, readers},
	{"GET /ui/codes", readers},
	{"GET /ui/codes/" + hash, readers},
	{"GET /ui/codes/" + hash + "/graph", readers},
	{"GET /ui/entries/" + hash, readers},
	{"GET /ui/preview", readers},
	{"GET /v2/models/m", readers},
	{"GET /v2/models/m/ready", readers},
	{"GET /v2/models/m/versions/1", readers},
	{"GET /v2/models/m/versions/1/ready", readers},

	{`POST /v1/publish < {"code":{"hash":"` + hash + `"},"name":"m"}`, writers},
	{"PUT /v1/uploads/" + hash[:32] + "/" + hash, writers},
	{"PUT /v1/uploads/" + hash[:32] + "/" + hash + "/patch", writers},
	{"POST /v1/chunks/lacking", writers},
	{"POST /v1/codes/" + hash + "/reset", writers},
	{"PUT /v1/codes/" + hash + "/strategy", writers},
	{`POST /v1/invalidate < {"roots":[{"kind":"name","to":"m"}]}`, writers},
	{`POST /v1/entries/reset < {"job":"j"}`, writers},
	{`POST /v1/tag < {"name":"n","code":"` + hash + `"}`, writers},
	{`POST /v1/publish/signed < {"code":{"hash":"` + hash + `"}}`, writers},
	{`POST /v1/sign < {"code":"` + hash + `"}`, writers},
	{`POST /v1/untag < {"name":"n"}`, writers},
	{`POST /v1/rollback < {"name":"n"}`, writers},
	{"POST /v1/codes/" + hash + "/remove < {}", writers},
	{"POST /v1/claim", writers},
	{"POST /v1/run", executors},
	{"POST /v2/models/m/infer", executors},
	{"POST /v2/models/m/versions/1/infer", executors},

	{"POST /v1/expire?age=1h", admins},
	{"DELETE /v1/nodes/n9", admins},
	{"POST /v1/nodes/n9/promote", admins},
	{"POST /v1/leader?id=n9", admins},
	{"POST /v1/verify", admins},
	{"POST /v1/gc", admins},
	{"GET /v1/backup", admins},
	{"POST /v1/restore", admins},
	{`POST /v1/tokens < {"name":"new","roles":["admin"],"sha256":"` + hash + `"}`, admins},
	{"GET /v1/tokens", admins},
	{"DELETE /v1/tokens/new", admins},
	{"GET /v1/audit", admins},
	{`POST /v1/quotas < [{"scope":"limited","limit":1000}]`, admins},
	{`POST /v1/purge < {"token":"owner"}`, admins},

	{"GET /v1/objects?namespace=team-a", readers},
	{"GET /cache/team-a/k", readers},
	{"HEAD /cache/team-a/k", readers},
	{"PROPFIND /cache/team-a/", readers},
	{"PUT /cache/team-a/k < value", writers},
	{"DELETE /cache/team-a/k", writers},
	{"MKCOL /cache/team-a/", writers},
	{"PATCH /cache/team-a/k", writers},
	{"GET /cache/team-a/../elsewhere/k", readers}, // a key in team-a
	{"GET /cache/redis-1/k", unlimited},
	{"GET /cache//k", unlimited},
	{"PUT /cache/ac/" + hash, writers},
	{"GET /cache/ac/" + hash, unlimited}, // the answer tells what is in the namespace cas

	{"GET /peer/1/hello", nobody},
	{"POST /peer/1/join", nobody},
	{"POST /peer/1/propose", nobody},
	{"GET /peer/1/raft", nobody},
	{"GET /peer/1/blobs/" + hash, nobody},
	{"PUT /peer/1/uploads/" + hash[:32] + "/" + hash, nobody},

	{"/grpc.health.v1.Health/Check", everybody},
	{reapiV2 + "Capabilities/GetCapabilities team-a", readers},
	{reapiV2 + "ActionCache/GetActionResult team-a", readers},
	{reapiV2 + "ActionCache/UpdateActionResult team-a", writers},
	{reapiV2 + "ContentAddressableStorage/FindMissingBlobs team-a/linux", readers},
	{reapiV2 + "ContentAddressableStorage/FindMissingBlobs", unlimited}, // the namespace bazel
	{reapiV2 + "ContentAddressableStorage/BatchReadBlobs team-a", readers},
	{reapiV2 + "ContentAddressableStorage/BatchUpdateBlobs team-a", writers},
	{reapiV2 + "ContentAddressableStorage/GetTree team-a", readers},
	{byteStream + "Read team-a/blobs/" + hash + "/1", readers},
	{byteStream + "Write team-a/uploads/1/blobs/" + hash + "/1", writers},
	{byteStream + "QueryWriteStatus team-a/uploads/1/blobs/" + hash + "/1", writers},

	{"QUIT", everybody},
	{"AUTH TOKEN", holders},
	{"AUTH default TOKEN", holders},
	{"HELLO 3 AUTH default TOKEN", holders},
	{"HELLO 3", holders},
	{"PING", holders},
	{"ECHO x", holders},
	{"CLIENT ID", holders},
	{"SELECT 1", holders},

	{"GET k", readers},
	{"SELECT 1; GET k", unlimited},
	{"MGET k", readers},
	{"GETRANGE k 0 1", readers},
	{"EXISTS k", readers},
	{"STRLEN k", readers},
	{"TTL k", readers},
	{"PTTL k", readers},

	{"SET k v", writers},
	{"SETNX k v", writers},
	{"SETEX k 99 v", writers},
	{"PSETEX k 99000 v", writers},
	{"EXPIRE k 99", writers},
	{"PEXPIRE k 99000", writers},
	{"PERSIST k", writers},
	{"DEL k", writers},
	{"UNLINK k", writers},
}

func (e endpoint) isHTTP() bool { return strings.Contains(e.request, " /") }

// letsIn tries the endpoint with a secret, in each way that it can be given.
func (e endpoint) letsIn(t *testing.T, n *testcluster.Node, secret string) (verdicts []bool) {
	if method, name, _ := strings.Cut(e.request, " "); strings.HasPrefix(method, "/") {
		code := callGRPC(t, n, secret, method, name)
		if code == codes.Unimplemented || code == codes.Unavailable || code == codes.Internal {
			t.Errorf("%s: %v", e.request, code)
		}
		return []bool{code != codes.Unauthenticated && code != codes.PermissionDenied}
	}
	if !e.isHTTP() {
		l := dial(t, redisAddress(n))
		defer l.Close()
		if secret != "" && !strings.Contains(e.request, "TOKEN") {
			l.redis("AUTH", secret)
		}
		var reply string
		for command := range strings.SplitSeq(e.request, "; ") {
			reply = l.redis(strings.Split(strings.ReplaceAll(command, "TOKEN", secret), " ")...)
		}
		if strings.HasPrefix(reply, "-ERR") {
			t.Errorf("%s: %s", e.request, reply)
		}
		return []bool{!strings.HasPrefix(reply, "-")}
	}
	line, body, _ := strings.Cut(e.request, " < ")
	basic := func(pair string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(pair)) }
	ways := []string{"Bearer " + secret}
	if strings.Contains(line, "/cache/") || line == "GET /" {
		ways = append(ways, basic("anyone:"+secret), basic(secret+":"))
	}
	for _, way := range ways {
		a := ask(t, n, line, strings.NewReader(body), "Authorization", way)
		verdicts = append(verdicts, a.status != http.StatusUnauthorized && (a.status != http.StatusForbidden || a.Reason == artifact.RemoteOff))
	}
	return verdicts
}

func TestEveryEndpointAdmitsOnlyTheRightTokens(t *testing.T) {
	t.Parallel()
	c, admin := guarded(t, 1)
	secrets := map[string]string{"root": root, "none": "", "unknown": "artifactd_UNKNOWN", "revoked": issue(t, admin, "revoked", artifact.RoleAdmin)}
	var expired artifact.Token
	var err error
	secrets["expired"], expired, err = admin.CreateToken(t.Context(), artifact.Grant{Name: "expired", Roles: []artifact.Role{artifact.RoleAdmin}}, time.Second)
	must(t, err)
	for _, role := range []artifact.Role{artifact.RoleRead, artifact.RoleWrite, artifact.RoleExecute, artifact.RoleAdmin} {
		secrets[string(role)] = issue(t, admin, string(role), role)
	}
	for name, namespaces := range map[string][]string{
		"inside": {"codes", "redis", "team-*", "ac"}, "outside": {"elsewhere", "team", "code", "co*", "codes*"}, "star": {"*"},
	} {
		grant := artifact.Grant{Name: name, Roles: []artifact.Role{artifact.RoleWrite, artifact.RoleExecute}, Namespaces: namespaces}
		secrets[name], _, err = admin.CreateToken(t.Context(), grant, 0)
		must(t, err)
	}
	must(t, admin.RevokeToken(t.Context(), "revoked"))
	time.Sleep(time.Until(expired.Expires))

	tryAll := func(want bool) {
		for _, e := range endpoints {
			for name, secret := range secrets {
				if slices.Contains(strings.Fields(e.admits), name) == want && slices.Contains(e.letsIn(t, c.Nodes[0], secret), !want) {
					t.Errorf("%s with the token %q: let in is %t", e.request, name, !want)
				}
			}
		}
	}
	before, err := admin.Status(t.Context())
	must(t, err)
	tryAll(false)
	if after, err := admin.Status(t.Context()); err != nil || after.Revision != before.Revision {
		t.Errorf("refused requests moved the revision from %d to %+v: %v", before.Revision, after, err)
	}
	tryAll(true)
	if a := ask(t, c.Nodes[0], "PUT /cache/codes/k", nil, bearer(root)...); !strings.Contains(a.Message, "reserved") {
		t.Errorf("a cache named codes, whose tokens could publish: %+v", a)
	}
}

func TestEveryRouteAndCommandIsInTheTableOfEndpoints(t *testing.T) {
	mux := http.NewServeMux()
	for _, pattern := range httpapi.Routes() {
		mux.Handle(pattern, http.NotFoundHandler())
	}
	untried := slices.Concat(httpapi.Routes(), redis.Commands(), reapi.Methods())
	for _, e := range endpoints {
		words := strings.Fields(e.request)
		tried := words[0]
		if e.isHTTP() {
			_, tried = mux.Handler(httptest.NewRequest(words[0], words[1], nil))
		}
		untried = slices.DeleteFunc(untried, func(name string) bool { return name == tried })
	}
	if len(untried) > 0 {
		t.Errorf("the table of endpoints does not say who may use %q", untried)
	}
}

func TestAPageOfAnotherSiteCannotDriveANode(t *testing.T) {
	t.Parallel()
	open := testcluster.Start(t, 1, "--allow-host", "cache.test,pasted.test:7420").Nodes[0]
	c, _ := guarded(t, 1)
	const put = "PUT /cache/a/b"
	for _, test := range []struct {
		line          string
		headers       []string
		open, guarded bool // whether each node lets it in
	}{
		{put, nil, true, true},
		{put, []string{"Host", "localhost:7420"}, true, true},
		{put, []string{"Host", "[::1]:7420"}, true, true},
		{put, []string{"Host", "Cache.Test"}, true, true},
		{put, []string{"Host", "pasted.test:7420"}, true, true},
		{put, []string{"Host", "localhost:7420", "Origin", "http://localhost:7420"}, true, true},
		{put, []string{"Sec-Fetch-Site", "same-origin"}, true, true},
		{"GET /", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}, true, true},
		{"GET /readyz", []string{"Host", "site.test"}, true, true},

		// A browser has no credentials for a name that has been pointed at the node.
		{"GET /v1/codes", []string{"Host", "site.test", "Sec-Fetch-Site", "same-origin"}, false, true},
		{put, []string{"Host", "localhost.site.test"}, false, true},

		{put, []string{"Origin", "http://site.test"}, false, false},
		{put, []string{"Origin", "null"}, false, false},
		{put, []string{"Host", "localhost:7420", "Origin", "http://localhost:3000"}, false, false},
		{"POST /v1/gc", []string{"Sec-Fetch-Site", "same-site"}, false, false},
		{"GET /v1/backup", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}, false, false},
		{"GET /", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "iframe"}, false, false},
		{"GET /peer/1/hello", nil, false, false},
	} {
		for node, want := range map[*testcluster.Node]bool{open: test.open, c.Nodes[0]: test.guarded} {
			if a := ask(t, node, test.line, nil, append(bearer(root), test.headers...)...); (a.status == http.StatusOK) != want {
				t.Errorf("%s %q, with tokens %t: %+v", test.line, test.headers, node != open, a)
			}
		}
	}
}

func TestANodeWithoutATokenStaysOnLoopback(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--listen", "--redis", "--grpc"} {
		n := testcluster.New(t).Add(flag, "0.0.0.0:0")
		n.Start()
		if status := n.Wait(); status != 1 || !strings.Contains(n.Log(), flag+" 0.0.0.0:0 reaches beyond this machine") {
			t.Errorf("with %s, the status is %d after:\n%s", flag, status, n.Log())
		}
	}
}
