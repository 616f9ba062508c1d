package cluster_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/testbucket"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func loseEveryNode(t *testing.T, c *testcluster.Cluster) {
	t.Helper()
	for _, n := range c.Nodes {
		n.Kill()
		must(t, os.RemoveAll(n.Dir))
	}
}

func newest(prefix *testbucket.Prefix, folder string) string {
	return slices.Max(append(slices.Collect(maps.Keys(prefix.Sizes(folder))), ""))
}

func TestAClusterThatLosesEveryNodeComesBackFromItsBucket(t *testing.T) {
	t.Parallel()
	const root = "0123456789abcdef0123456789abcdef"
	prefix := testbucket.New(t)
	c := testcluster.New(t, prefix.Flags("--s3-save-interval", "300ms")...)
	c.Plan(3)
	for _, n := range c.Nodes {
		n.Env = []string{"ARTIFACTD_TOKEN=" + root}
	}
	c.StartAll()
	admin := c.Client(client.WithToken(root))
	secret, _, err := admin.CreateToken(t.Context(), artifact.Grant{Name: "worker", Roles: []artifact.Role{artifact.RoleRead}}, 0)
	must(t, err)
	stored := fill(t, admin)
	before, err := admin.Status(t.Context())
	must(t, err)
	testcluster.Eventually(t, func() error { // a save on schedule
		var generation, index uint64
		if _, _ = fmt.Sscanf(newest(prefix, "index/"), "index/%d-%d", &generation, &index); index < uint64(before.Revision) {
			return fmt.Errorf("the newest index is %d, and the store is at %d", index, before.Revision)
		}
		return nil
	})

	loseEveryNode(t, c)
	for _, n := range c.Nodes {
		n.Start()
	}
	c.Nodes[0].WaitLog("watching whether")
	must(t, tryPut(t, admin, "waits for the rebuild", nil))
	c.StartAll()
	worker := c.Client(client.WithToken(secret))
	stored.checkThrough(t, worker, "the new cluster")
	if after, err := admin.Status(t.Context()); err != nil || after.History == before.History || after.Usage.Objects != before.Usage.Objects+1 {
		t.Errorf("status was %+v, and is %+v, %v", before, after, err)
	}
	wantNoLeak(t, admin, prefix)
}

func TestTheLastNodeOfALostQuorumKeepsTheBucket(t *testing.T) {
	t.Parallel()
	c, prefix := startWithBucket(t, 2)
	survivor := c.Nodes[0]
	stored := fill(t, survivor.Client())
	c.Nodes[1].Stop()
	survivor.Stop()
	_, err := survivor.Offline("recover")
	must(t, err)
	emptyCaches(t, survivor)
	survivor.Flags = c.Flags
	survivor.Start()
	survivor.WaitReady()
	stored.fill(t, survivor.Client(), "second", 1).check(t, survivor)
	wantNoLeak(t, survivor.Client(), prefix)
	c.Nodes[1].Start()
	wantExit(t, c.Nodes[1], "has been taken over")
}

func TestARebuildOutlivesCrashesAndNamesADamagedIndex(t *testing.T) {
	t.Parallel()
	prefix := testbucket.New(t)
	c := withFailpoints(t)
	n := c.Add(prefix.Flags("--s3-save-interval", "100ms")...)
	c.StartAll()
	stored := fill(t, n.Client())
	n.Stop()
	good := newest(prefix, "index/")
	damaged, index := fmt.Sprintf("index/%08d-%020d.zst", 1, 1000), prefix.Get(good)
	index[len(index)-1] ^= 1
	prefix.Put(damaged, index)

	loseEveryNode(t, c)
	for _, point := range around("bucket.claim") {
		hitFailpoint(t, n, point, "crash", func() {})
	}
	n.Start()
	wantExit(t, n, damaged+" cannot be used")
	prefix.Delete(damaged)
	for step := 1; step <= 3; step++ { // all but the last
		hitFailpoint(t, n, "bucket.rebuild.after", fmt.Sprint("crash@", step), func() {})
	}
	c.StartAll()
	wantNoLeak(t, n.Client(), prefix)
	stored.check(t, n)
}

func TestWrongSettingsAreNamedAtStartAndSecretsAreNot(t *testing.T) {
	t.Parallel()
	const secret = "very-secret-text"
	prefix := testbucket.New(t)
	for want, given := range map[string]struct{ env, flags []string }{
		"does not know the access key ID": {env: []string{"AWS_ACCESS_KEY_ID=other", "AWS_SECRET_ACCESS_KEY=" + secret}},
		"rejects the secret access key":   {env: []string{"AWS_SECRET_ACCESS_KEY=" + secret}},
		"needs credentials":               {env: []string{"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="}},
		"s3://absent does not exist":      {flags: []string{"--s3", "s3://absent"}},
		"is not s3://BUCKET":              {flags: []string{"--s3", "s3://key:" + secret + "@bucket"}},
		"with no user or password":        {flags: []string{"--s3-endpoint", "http://key:" + secret + "@127.0.0.1"}},
		"--s3-endpoint needs --s3":        {flags: []string{"--s3", ""}},
	} {
		n := testcluster.New(t, prefix.Flags(given.flags...)...).Add("--log-level", "debug")
		n.Env = given.env
		n.Start()
		if n.Wait() == 0 || !strings.Contains(n.Log(), want) {
			t.Errorf("got %q, want %q", n.Log(), want)
		}
		if strings.Contains(n.Log(), secret) || strings.Contains(n.Log(), testbucket.SecretKey) {
			t.Error("a secret is in the log:", n.Log())
		}
	}
}

func TestANewNodeWaitsForABucketThatIsDown(t *testing.T) {
	t.Parallel()
	prefix := testbucket.New(t)
	prefix.SetFault(dropConnections)
	n := testcluster.New(t, prefix.Flags()...).Add()
	n.Start()
	n.WaitLog("leader elected")
	wantError(t, tryPut(t, n.Client(client.WithPatience(0)), "key", nil), prefix.URL()+" cannot be reached")
	prefix.SetFault(nil)
	n.WaitReady()
}

func TestAStoppingNodeTakesTheTimeToSaveItsIndex(t *testing.T) {
	t.Parallel()
	prefix := testbucket.New(t)
	c := testcluster.Start(t, 1, prefix.Flags("--s3-save-interval", "1h")...)
	testcluster.Eventually(t, func() error {
		if newest(prefix, "index/") == "" {
			return errors.New("the first index has not been saved")
		}
		return nil
	})
	first := newest(prefix, "index/")
	fill(t, c.Client())
	prefix.SetFault(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/index/") {
			time.Sleep(5500 * time.Millisecond) // longer than requests get at a stop
		}
		server.ServeHTTP(w, r)
	})
	c.Nodes[0].Stop()
	if newest(prefix, "index/") == first || strings.Contains(c.Nodes[0].Log(), "was not saved") {
		t.Error("the index was not saved")
	}
}
