package cluster_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/service/embedded"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

var newFixture = flag.String("fixture", "", "write what this build stores to testdata/`NAME`.zip; do so whenever a format changes")

// A fixture is a zip of a node's folder, an embedded store, a backup, and this account of what each holds.
type fixture struct {
	Name    string
	Entries map[artifact.Digest]artifact.Entry // by ID
	Objects map[string]artifact.Digest
}

// Fixtures are never changed or removed: every release opens what every earlier one stored.
func TestEveryStoredFormatStillOpens(t *testing.T) {
	t.Parallel()
	if *newFixture != "" {
		writeFixture(t, filepath.Join("testdata", *newFixture+".zip"))
	}
	paths, _ := filepath.Glob("testdata/*.zip")
	if len(paths) == 0 {
		t.Fatal("there are no fixtures")
	}
	for _, path := range paths {
		archive, err := zip.OpenReader(path)
		must(t, err)
		dir := t.TempDir()
		must(t, errors.Join(os.CopyFS(dir, archive), archive.Close()))
		var want fixture
		text, err := os.ReadFile(filepath.Join(dir, "content.json"))
		must(t, errors.Join(err, json.Unmarshal(text, &want)))

		old, restored := testcluster.New(t), testcluster.Start(t, 1)
		old.Add().Dir = filepath.Join(dir, "node")
		old.StartAll()
		must(t, ctl(t, nil, "restore", filepath.Join(dir, "backup"), "--server", restored.Servers()))
		for _, c := range []*client.Client{old.Client(), restored.Client()} {
			code, err := c.Resolve(t.Context(), want.Name)
			must(t, err)
			state, err := c.State(t.Context(), code)
			must(t, err)
			want.checkEntries(t, state)
			for key, digest := range want.Objects {
				if got, err := get(t, c, key, client.Linearizable); err != nil || artifact.Sum(got) != digest {
					t.Errorf("%s: object %s: %v", path, key, err)
				}
			}
			verify(t, c)
		}

		local, err := embedded.Open(filepath.Join(dir, "embedded"))
		must(t, err)
		code, err := local.Resolve(t.Context(), want.Name)
		must(t, err)
		state, err := local.State(t.Context(), code)
		must(t, errors.Join(err, ctl(t, nil, "verify", "--data", filepath.Join(dir, "embedded"))))
		want.checkEntries(t, state)
	}
}

func (f *fixture) checkEntries(t *testing.T, state *artifact.State) {
	t.Helper()
	got := map[artifact.Digest]artifact.Entry{}
	for _, record := range state.Entries {
		must(t, record.Validate())
		got[record.ID()] = record.Entry
	}
	if !reflect.DeepEqual(got, f.Entries) {
		t.Errorf("got the entries %+v, want %+v", got, f.Entries)
	}
}

func writeFixture(t *testing.T, path string) {
	dir := t.TempDir()
	c := testcluster.New(t, "--log-size", "32KiB")
	n := c.Add()
	n.Dir = filepath.Join(dir, "node")
	c.StartAll()
	to, about := n.Client(), fixture{"model", map[artifact.Digest]artifact.Entry{}, map[string]artifact.Digest{}}
	put := func(key string, data []byte) {
		must(t, tryPut(t, to, key, data))
		about.Objects[key] = artifact.Sum(data)
	}
	// A snapshot on record, and a database that is behind the log.
	for range 12 {
		put("inline", sample.Bytes("inline", small))
	}
	waitTrimmed(t, n)
	_, err := to.Collect(t.Context(), true)
	must(t, err)
	m := sample.New(about.Name).With(artifact.JIT, "jit")
	for i := range m.Entries {
		m.Entries[i].Constants = m.Entries[i].Constants[1:] // keeps the fixture small
		about.Entries[m.Entries[i].ID()] = m.Entries[i]
	}
	_, err = to.Publish(t.Context(), m.Publication, m.Open)
	must(t, err)
	var backup bytes.Buffer
	put("compressed file", []byte(strings.Repeat("text ", 200_000)))
	must(t, to.Backup(t.Context(), &backup))
	put("inline", sample.Bytes("inline", small))
	n.Kill()

	text, err := json.Marshal(about)
	must(t, errors.Join(err, os.WriteFile(filepath.Join(dir, "content.json"), text, 0o600), os.WriteFile(filepath.Join(dir, "backup"), backup.Bytes(), 0o600)))
	must(t, ctl(t, nil, "restore", filepath.Join(dir, "backup"), "--data", filepath.Join(dir, "embedded")))
	must(t, os.MkdirAll(filepath.Dir(path), 0o750))
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o644)
	must(t, err)
	archive := zip.NewWriter(file)
	must(t, errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close()))
}
