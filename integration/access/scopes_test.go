package access_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	pb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/genproto/googleapis/bytestream"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/storage/chunks"
	"github.com/artifactd/artifactd/internal/testing/reapitest"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// secretContent is the value of every object of the team.
const secretContent = "the team's secret"

// A team has stored something under each name that the table of endpoints uses.
type team struct {
	*sample.Model
	weights artifact.Blob
	bodies  map[string]any // for the rows that have none
}

func newTeam(t *testing.T) *team {
	m, data := sample.New("m"), sample.Bytes("weights", chunks.MinBlob)
	weights := artifact.BlobOf(data)
	entry := &m.Entries[0]
	m.Data[weights], entry.Constants, entry.Origin = data, append(entry.Constants, weights), artifact.Origin{Job: "j", Label: "m"}
	list, err := chunks.Split(bytes.NewReader(data))
	must(t, err)
	claimed := m.Publication
	claimed.Name = "claimed"
	return &team{m, weights, map[string]any{
		"POST /v1/publish":        claimed,
		"POST /v1/chunks/lacking": chunks.LackingRequest{List: list.Encode()},
		"POST /v1/blobs/similar":  chunks.SimilarRequest{Want: []artifact.Blob{weights}, Have: []artifact.Blob{weights}},
		"POST /v1/claim":          artifact.Claim{Subject: m.Code.Hash, Variant: m.Code.Hash, Worker: "another"},
		"POST /v1/report":         artifact.Tally{Client: "worker", Served: []artifact.Served{{Code: m.Code.Hash}}},
	}}
}

// A visitor is a token on a node, and the scopes that it names.
type visitor struct {
	t              *testing.T
	node           *testcluster.Node
	secret, scopes string
}

func newVisitor(t *testing.T, n *testcluster.Node, grant artifact.Grant) visitor {
	grant.Roles = []artifact.Role{artifact.RoleWrite, artifact.RoleExecute}
	secret, _, err := n.Client(client.WithToken(root)).CreateToken(t.Context(), grant, 0)
	must(t, err)
	return visitor{t: t, node: n, secret: secret}
}

func (v visitor) naming(scopes string) visitor {
	v.scopes = scopes
	return v
}

func (s *team) store(v visitor) {
	_, err := v.node.Client(client.WithToken(v.secret)).Publish(v.t.Context(), s.Publication, s.Open)
	must(v.t, err)
	for _, request := range []string{
		"PUT /cache/team-a/k < " + secretContent, "SETEX k 9999 v", "PUT /cache/team-a/cas/" + artifact.Sum([]byte(secretContent)).String() + " < " + secretContent,
		reapiV2 + "ActionCache/UpdateActionResult team-a",
	} {
		if answer := v.ask(s, request, hash); !strings.HasPrefix(answer, "200") && answer != "+OK" && answer != "<nil>" {
			v.t.Fatalf("%s: %s", request, answer)
		}
	}
}

// varying matches what differs between two nodes that hold the same.
var varying = regexp.MustCompile(`"(revision|published|invalidated|closed|index|history|time|last_hit|address|term)":("[^"]*"|\d+)|revision \d+|127[.\d]+:\d+`)

// ask returns the answer to a row of the table, with digest in the place of its hash.
func (v visitor) ask(s *team, request, digest string) string {
	request = strings.ReplaceAll(request, hash, digest)
	switch method, _, _ := strings.Cut(request, " "); {
	case strings.HasPrefix(method, "/"):
		return v.askGRPC(method)
	case strings.Contains(request, " /"):
		return varying.ReplaceAllString(v.askHTTP(s, request), "")
	}
	l := dial(v.t, redisAddress(v.node))
	defer l.Close()
	reply := l.redis("AUTH", v.prefix("scopes=", "default"), v.secret)
	for command := range strings.SplitSeq(request, "; ") {
		if !strings.HasPrefix(reply, "-") {
			reply = l.redis(strings.Split(strings.ReplaceAll(command, "TOKEN", v.secret), " ")...)
		}
	}
	if strings.HasPrefix(request, "MGET") && reply == "*1" {
		value, _ := l.in.ReadString('\n')
		reply += value
	}
	if strings.HasPrefix(request, "CLIENT") || strings.HasPrefix(request, "HELLO") { // they give the connection's number
		return reply[:1]
	}
	return reply
}

func (v visitor) prefix(text, otherwise string) string {
	if v.scopes == "" {
		return otherwise
	}
	return text + v.scopes
}

func (v visitor) askHTTP(s *team, request string) string {
	line, body, _ := strings.Cut(request, " < ")
	if value, special := s.bodies[line]; special {
		text, err := json.Marshal(value)
		must(v.t, err)
		body = string(text)
	}
	method, path, _ := strings.Cut(line, " ")
	isWatch := strings.HasPrefix(path, "/v1/watch")
	if isWatch {
		path = strings.Replace(path+"?", "?", "?since=0&", 1)
	}
	r, err := http.NewRequestWithContext(v.t.Context(), method, v.node.URL()+v.prefix("/scopes/", "")+strings.TrimSuffix(path, "?"), strings.NewReader(body))
	must(v.t, err)
	r.Header.Set("Authorization", "Bearer "+v.secret)
	response, err := http.DefaultTransport.RoundTrip(r)
	must(v.t, err)
	defer response.Body.Close()
	text := fmt.Sprint(response.StatusCode, " ", response.Header["Etag"], " ")
	for events := json.NewDecoder(response.Body); isWatch && response.StatusCode == http.StatusOK; {
		var event artifact.Event
		must(v.t, events.Decode(&event))
		if text += fmt.Sprint(event.Kind, event.Code, event.Name, event.Key); event.Kind == artifact.EventProgress {
			return text
		}
	}
	content, err := io.ReadAll(response.Body)
	must(v.t, err)
	return text + string(content)
}

func (v visitor) askGRPC(method string) string {
	digest, name := reapitest.Digest(secretContent), reapitest.Name("team-a/blobs", secretContent)
	upload := strings.Replace(name, "/blobs/", "/uploads/1/blobs/", 1)
	request, known := map[string]proto.Message{
		"Check":              &emptypb.Empty{},
		"GetCapabilities":    &pb.GetCapabilitiesRequest{InstanceName: "team-a"},
		"GetActionResult":    &pb.GetActionResultRequest{InstanceName: "team-a", ActionDigest: digest},
		"UpdateActionResult": &pb.UpdateActionResultRequest{InstanceName: "team-a", ActionDigest: digest, ActionResult: &pb.ActionResult{StdoutRaw: []byte(v.secret)}},
		"FindMissingBlobs":   &pb.FindMissingBlobsRequest{InstanceName: "team-a", BlobDigests: []*pb.Digest{digest}},
		"BatchReadBlobs":     &pb.BatchReadBlobsRequest{InstanceName: "team-a", Digests: []*pb.Digest{digest}},
		"BatchUpdateBlobs":   &pb.BatchUpdateBlobsRequest{InstanceName: "team-a", Requests: []*pb.BatchUpdateBlobsRequest_Request{{Digest: digest}}},
		"GetTree":            &pb.GetTreeRequest{InstanceName: "team-a", RootDigest: digest},
		"Read":               &bytestream.ReadRequest{ResourceName: name},
		"Write":              &bytestream.WriteRequest{ResourceName: upload, FinishWrite: true},
		"QueryWriteStatus":   &bytestream.QueryWriteStatusRequest{ResourceName: upload},
	}[method[strings.LastIndexByte(method, '/')+1:]]
	if !known {
		v.t.Fatalf("there is no request for %s", method)
	}
	c := reapitest.Dial(v.t, reapitest.Address(v.node))
	defer c.Conn.Close()
	ctx, cancel := context.WithTimeout(withToken(v.t, v.secret), time.Minute)
	defer cancel()
	if v.scopes != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "artifactd-scope", v.scopes)
	}
	var answer emptypb.Empty
	err := c.Conn.Invoke(ctx, method, request, &answer)
	if strings.HasSuffix(method, "UpdateActionResult") { // it repeats the request
		return fmt.Sprint(err)
	}
	return fmt.Sprintf("%v %q", err, answer.ProtoReflect().GetUnknown())
}

// walk asks every row that passes a filter, with each of the team's digests.
func (v visitor) walk(s *team, filter func(endpoint) bool) (answers []string, rows []string) {
	for _, e := range endpoints {
		digests := []artifact.Digest{s.Code.Hash, s.Entries[0].ID(), s.weights.Digest}
		if !strings.Contains(e.request, hash) {
			digests = digests[:1]
		}
		for _, digest := range digests {
			if filter(e) {
				answers, rows = append(answers, v.ask(s, e.request, digest.String())), append(rows, e.request)
			}
		}
	}
	return answers, rows
}

func anyRow(endpoint) bool { return true }

func readingRow(e endpoint) bool { return e.admits == readers && !strings.Contains(e.request, "TTL") }

// A token must get the same answers from a node on which another team has stored things as from one on which it has not.
// TestEveryRouteAndCommandIsInTheTableOfEndpoints fails if the table lacks a route.
func TestATokenLearnsAndChangesNothingOfAnotherScope(t *testing.T) {
	t.Parallel()
	s := newTeam(t)
	shared, _ := guarded(t, 1, "--allow-remote")
	unshared, _ := guarded(t, 1, "--allow-remote")
	owner := newVisitor(t, shared.Nodes[0], artifact.Grant{Name: "owner", Scopes: []string{"team"}})
	s.store(owner)
	before, rows := owner.walk(s, readingRow)

	differing := func(grant artifact.Grant, filter func(endpoint) bool) (differ []string) {
		got, rows := newVisitor(t, shared.Nodes[0], grant).walk(s, filter)
		want, _ := newVisitor(t, unshared.Nodes[0], grant).walk(s, filter)
		for i := range got {
			if got[i] != want[i] {
				differ = append(differ, fmt.Sprintf("%s\n  %.400q\n  %.400q\n", rows[i], got[i], want[i]))
			}
		}
		return differ
	}
	for _, grant := range []artifact.Grant{{Name: "stranger", Scopes: []string{"tea", "team-*"}}, {Name: "older"}} {
		seesTotals := func(e endpoint) bool { return len(grant.Scopes) == 0 && e.admits == holders && e.isHTTP() }
		if differ := differing(grant, func(e endpoint) bool { return !seesTotals(e) }); len(differ) > 0 {
			t.Errorf("the token %s can tell what the team has stored:\n%s", grant.Name, differ)
		}
	}
	// This one may read, which shows that the rows reach what the team has.
	friend := artifact.Grant{Name: "friend", Scopes: []string{"pr"}, ReadScopes: []string{"team"}}
	differ := strings.Join(differing(friend, anyRow), "")
	for _, row := range []string{"/v1/resolve", "/v1/blobs/" + hash + "\n", "/v1/chunks/lacking", "/v1/watch\n", "/v1/publish", "/v2/models/m\n", "GET /cache/team-a/k", "GetActionResult", "MGET"} {
		if !strings.Contains(differ, row) {
			t.Errorf("a token that reads the team's scope gets nothing of it from %q", row)
		}
	}
	after, _ := owner.walk(s, readingRow)
	hits := regexp.MustCompile(`,"hits":\d+,?`) // which the friend may add to
	for i := range after {
		if strings.Trim(hits.ReplaceAllString(after[i], ""), ",") != before[i] {
			t.Errorf("other tokens changed the team's answer to %s from\n%.600q to\n%.600q", rows[i], before[i], after[i])
		}
	}
	if metrics := (visitor{t: t, node: shared.Nodes[0], secret: root}).ask(s, "GET /metrics", ""); strings.Contains(metrics, `model="m"`) {
		t.Error("the metrics name a model of the team")
	}
}

func TestATokenIsRefusedAScopeThatIsNotItsOwn(t *testing.T) {
	t.Parallel()
	s := newTeam(t)
	c, admin := guarded(t, 1, "--allow-remote")
	pr := newVisitor(t, c.Nodes[0], artifact.Grant{Name: "pr", Scopes: []string{"pr-*", "d*"}, ReadScopes: []string{"main"}})
	before, err := admin.Status(t.Context())
	must(t, err)
	needsToken := func(e endpoint) bool { return e.admits != everybody && e.admits != nobody }
	writes := func(e endpoint) bool { return slices.Contains([]string{writers, executors, admins}, e.admits) }
	for scopes, filter := range map[string]func(endpoint) bool{
		"team": needsToken, "pr-1,team": needsToken, "pr-1,default": needsToken, "main,pr-1": writes, "": writes,
	} {
		answers, rows := pr.naming(scopes).walk(s, filter)
		for i, answer := range answers {
			if !strings.HasPrefix(answer, "403") && !strings.HasPrefix(answer, "-") && !strings.Contains(answer, "PermissionDenied") {
				t.Errorf("%s in the scopes %q: %.200s", rows[i], scopes, answer)
			}
		}
	}
	if after, err := admin.Status(t.Context()); err != nil || after.Revision != before.Revision {
		t.Errorf("refused requests moved the revision from %d to %+v: %v", before.Revision, after, err)
	}
	for scopes, status := range map[string]string{"pr-1,main": "200", "pr-1,%20main": "200", "%20": "400", "pr-1,": "400", "pr-%2F": "400", strings.Repeat("pr-1,", 9) + "main": "200"} {
		if answer := pr.naming(scopes).ask(s, "PUT /cache/n/k < v", ""); !strings.HasPrefix(answer, status) {
			t.Errorf("in the scopes %q: %s", scopes, answer)
		}
	}
}

func TestAnIdempotencyKeyCountsOnlyInItsScope(t *testing.T) {
	t.Parallel()
	c, _ := guarded(t, 1)
	for _, scope := range []string{"pr", "main", "default"} {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodPut, c.Nodes[0].URL()+"/scopes/"+scope+"/cache/n/k", strings.NewReader("of "+scope))
		must(t, err)
		r.Header.Set("Authorization", "Bearer "+root)
		r.Header.Set("Idempotency-Key", "build-7")
		response, err := http.DefaultTransport.RoundTrip(r)
		must(t, err)
		must(t, response.Body.Close())
		if answer := (visitor{t, c.Nodes[0], root, scope}).ask(&team{}, "GET /cache/n/k", ""); !strings.HasSuffix(answer, "of "+scope) {
			t.Errorf("the write to %s left %q", scope, answer)
		}
	}
}
