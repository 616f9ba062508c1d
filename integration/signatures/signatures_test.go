// Package signatures_test runs every kind of worker against a store that has been tampered with.
package signatures_test

import (
	"archive/zip"
	"bytes"
	"cmp"
	"crypto/ed25519"
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/format/signing"
	"github.com/artifactd/artifactd/internal/session"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
	"github.com/artifactd/artifactd/precompile"
)

var (
	must  = testcluster.Must
	three = []artifact.Tensor{artifact.NewTensor(artifact.Float32, []int64{2}, []float32{3, 3})}

	stranger = signing.Keys{Private: ed25519.NewKeyFromSeed(sample.Bytes("stranger", ed25519.SeedSize))}
)

// times writes a model that multiplies by a factor.
func times(t *testing.T, factor float32) string {
	m := onnxtest.New()
	weights := m.Const(artifact.NewTensor(artifact.Float32, []int64{2}, []float32{factor, factor + 1}))
	return m.Output(m.Op("Mul", m.Input("x", artifact.Float32, 2), weights), artifact.Float32).Save(t)
}

func first(outputs []artifact.Tensor) float32 { return artifact.Values[float32](outputs[0])[0] }

// A fleet is a node on which a builder has signed the models double and triple.
type fleet struct {
	t              *testing.T
	node           *testcluster.Node
	keyFile        string
	keys           signing.Keys
	builder        *testworker.Worker
	double, triple artifact.Digest
	overwritten    []row
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{t: t, keyFile: filepath.Join(t.TempDir(), "key")}
	key, err := signing.CreateKeyFile(f.keyFile)
	must(t, err)
	f.keys = signing.Keys{Private: key, Trusted: []ed25519.PublicKey{key.Public().(ed25519.PublicKey)}}
	f.node = testcluster.Start(t, 1, "--allow-remote", "--trusted-keys", f.keys.Public()).Nodes[0]
	f.builder = testworker.New(t, f.node.URL(), f.trusting(), "ARTIFACT_SIGN_KEY="+f.keyFile)
	f.double, f.triple = f.load("double", 2), f.load("triple", 3)
	return f
}

func (f *fleet) trusting() string { return "ARTIFACT_TRUSTED_KEYS=" + f.keys.Public() }

func (f *fleet) load(name string, factor float32) artifact.Digest {
	f.builder.Do("load", times(f.t, factor), "--name", name)
	code, err := f.node.Client().Resolve(f.t.Context(), name)
	must(f.t, err)
	return code
}

// tamper undoes the last tampering with the node's files, and makes these changes.
func (f *fleet) tamper(changes ...func(*database)) {
	f.node.Stop()
	editDatabase(f.t, f.node.Dir, func(d *database) {
		for _, row := range slices.Backward(f.overwritten) {
			d.put(row.table, row.key, row.value)
		}
		d.overwritten = nil
		for _, change := range changes {
			change(d)
		}
		f.overwritten = d.overwritten
	})
	f.node.Start()
	f.node.WaitReady()
}

// A worker reports whether it hit, and fails the test on anything but a miss or the right result.
type worker func(t *testing.T) (hit bool)

func (f *fleet) modelWorkers() map[string]worker {
	command := func(env []string, args ...string) worker {
		return func(t *testing.T) bool {
			run := testworker.New(t, f.node.URL(), env...).StartRun(three, append(args, "double", "--run-only")...)
			return run.Status() != 3 && isSix(t, run.Outputs(), nil)
		}
	}
	return map[string]worker{
		"run":          command([]string{f.trusting()}),
		"run --remote": command(nil, "--remote"),
		"Session": func(t *testing.T) bool {
			opts, err := session.ParseOptions(map[string]string{"server": f.node.URL(), "cache": t.TempDir(), "trusted_keys": f.keys.Public(), "run_only": "1", "quiet": "1"})
			must(t, err)
			s, err := session.Open(t.Context(), "double", nil, opts)
			if err != nil {
				return isSix(t, nil, err)
			}
			defer s.Close()
			result, _, err := s.Run(t.Context(), nil, three, nil)
			return isSix(t, cmp.Or(result, new(precompile.Result)).Outputs, err)
		},
		"Go": func(t *testing.T) bool {
			runtime := exec.NewRuntime(1)
			defer runtime.Close()
			d := precompile.New(precompile.Config{Store: f.node.Client(), Runtime: runtime, CacheDir: t.TempDir(), TrustedKeys: f.keys.Trusted})
			defer d.Close()
			function, err := d.Open(t.Context(), "double")
			if err != nil {
				return isSix(t, nil, err)
			}
			result, err := function.Run(t.Context(), three, precompile.RunOptions{})
			return isSix(t, cmp.Or(result, new(precompile.Result)).Outputs, err)
		},
		"Client.Run": func(t *testing.T) bool {
			answer, err := f.node.Client().Run(t.Context(), artifact.Call{Code: "double", Inputs: three, InputNames: []string{"x"}, RunOnly: true})
			return !errors.Is(err, artifact.Miss) && isSix(t, cmp.Or(answer, new(artifact.Answer)).Outputs, err)
		},
		"/v2/": func(t *testing.T) bool { return f.infers(t, "double") },
	}
}

func isSix(t *testing.T, outputs []artifact.Tensor, err error) bool {
	if errors.Is(err, precompile.ErrMiss) {
		return false
	}
	if must(t, err); first(outputs) != 6 {
		t.Fatalf("it gave %v", first(outputs))
	}
	return true
}

func (f *fleet) infers(t *testing.T, model string) bool {
	request := `{"parameters":{"run_only":true},"inputs":[{"name":"x","datatype":"FP32","shape":[2],"data":[3,3]}]}`
	response, err := http.Post(f.node.URL()+"/v2/models/"+model+"/infer", "application/json", strings.NewReader(request))
	must(t, err)
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	hit := bytes.Contains(body, []byte("[6.0,9.0]"))
	if !hit && !bytes.Contains(body, []byte("trusted")) {
		t.Fatalf("/v2/ answered %s", body)
	}
	return hit
}

func (f *fleet) python(t *testing.T, env ...string) (hit bool) {
	python := testworker.Python(t, "testdata/job.py")
	python.Env = slices.Concat(python.Env, []string{"ARTIFACT_SERVER=" + f.node.URL(), "ARTIFACT_CACHE=" + t.TempDir()}, env)
	output, _ := python.CombinedOutput()
	if string(output) != "hit\n" && string(output) != "miss\n" {
		t.Fatalf("Python said: %s", output)
	}
	return string(output) == "hit\n"
}

// share runs a job with a shared folder, and returns the folder's one file as the job found it.
func share(w *testworker.Worker, dir, then string) string {
	return w.Do("wrap", "--share", "kernels="+dir, "--", "sh", "-c", `cd "$0"; cat kernel 2>/dev/null; `+then, dir)
}

// jobWorkers publishes what they look for.
func (f *fleet) jobWorkers() map[string]worker {
	f.python(f.t, f.trusting(), "ARTIFACT_SIGN_KEY="+f.keyFile)
	share(f.builder, f.t.TempDir(), "printf built >kernel")
	return map[string]worker{
		"Python": func(t *testing.T) bool { return f.python(t, f.trusting()) },
		"wrap --share": func(t *testing.T) bool {
			return share(testworker.New(t, f.node.URL(), f.trusting()), t.TempDir(), "true") != ""
		},
	}
}

func expect(t *testing.T, want bool, workers map[string]worker) {
	t.Helper()
	for name, worker := range workers {
		if worker(t) != want {
			t.Errorf("%s: hit is %t", name, !want)
		}
	}
}

func TestEveryWorkerMissesOnceASignedPartOfAnEntryChanges(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	workers := f.jobWorkers()
	maps.Copy(workers, f.modelWorkers())
	expect(t, true, workers)
	lastBlob := func(r *artifact.Record) *artifact.Blob {
		if len(r.Constants) > 0 {
			return &r.Constants[0]
		}
		return &r.Libraries[0]
	}
	for part, change := range map[string]func(*artifact.Record){
		"format": func(r *artifact.Record) { r.Format++ },
		"code":   func(r *artifact.Record) { r.Code[31]++ },
		"kind": func(r *artifact.Record) {
			r.Kind = map[artifact.Kind]artifact.Kind{"jit": "precompiled", "precompiled": "jit"}[r.Kind]
		},
		"backend": func(r *artifact.Record) { r.Backend += "x" },
		"target": func(r *artifact.Record) {
			r.Target.ABI, r.Target.Features = artifact.StagedABI, nil // which still fits
		},
		"guards":         func(r *artifact.Record) { r.Guards = []byte(`{"version":1,"guards":[]}`) },
		"program digest": func(r *artifact.Record) { r.Program.Digest[0]++ },
		"program size":   func(r *artifact.Record) { r.Program.Size++ },
		"libraries":      func(r *artifact.Record) { r.Libraries = append(r.Libraries, r.Program) },
		"constants":      func(r *artifact.Record) { r.Constants = append(r.Constants, r.Program) },
		"blob digest":    func(r *artifact.Record) { lastBlob(r).Digest[0]++ },
		"blob size":      func(r *artifact.Record) { lastBlob(r).Size++ },
		"edges":          func(r *artifact.Record) { r.Edges = append(r.Edges, artifact.Edge{Kind: artifact.OnName, To: "x"}) },
		"annotation":     func(r *artifact.Record) { r.Annotation += "x" },
		"signature":      func(r *artifact.Record) { r.Signatures[0].Value = strings.Repeat("0", 128) },
		"no signature":   func(r *artifact.Record) { r.Signatures = nil },
		"signer":         func(r *artifact.Record) { r.Signatures = stranger.Sign(signing.EntryMessage(&r.Entry), nil) },
	} {
		f.tamper(eachRow("entries", change))
		t.Run(part, func(t *testing.T) {
			expect(t, false, workers)
			if why := testworker.New(t, f.node.URL(), f.trusting()).Do("explain", "double"); !strings.Contains(why, "signature: it ") {
				t.Errorf("explain says:\n%s", why)
			}
		})
	}
	f.tamper()
	expect(t, true, workers)
}

func TestEveryWorkerMissesOnceACodeOrANameChanges(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	workers, double, triple := f.modelWorkers(), string(f.double[:]), string(f.triple[:])
	fromTriple := func(table string) func(*database) {
		return func(d *database) {
			rows := d.rows(table)
			keys := slices.Sorted(maps.Keys(rows))
			find := func(code string) string {
				return keys[slices.IndexFunc(keys, func(key string) bool { return strings.HasPrefix(key, code) })]
			}
			d.put(table, find(double), rows[find(triple)])
		}
	}
	inCodes := func(change func(*artifact.Code)) func(*database) { return eachRow("codes", change) }
	for part, change := range map[string]func(*database){
		"hash":           inCodes(func(c *artifact.Code) { c.Hash[31]++ }),
		"language":       inCodes(func(c *artifact.Code) { c.Language = artifact.BundleLanguage }),
		"inputs":         inCodes(func(c *artifact.Code) { c.Inputs[0].Axes = nil }),
		"outputs":        inCodes(func(c *artifact.Code) { c.Outputs[0].Name += "x" }),
		"source":         inCodes(func(c *artifact.Code) { c.Source[0].Path += "x" }),
		"no signature":   inCodes(func(c *artifact.Code) { c.Signatures = nil }),
		"another code":   fromTriple("codes"),
		"another entry":  fromTriple("entries"),
		"name":           func(d *database) { d.put("names", "double", f.triple[:]) },
		"name signature": fromTriple("name-signatures"),
	} {
		f.tamper(change)
		t.Run(part, func(t *testing.T) { expect(t, false, workers) })
	}
	f.tamper()
	expect(t, true, workers)
}

func TestAnotherModelsProgramOrSourceNeverRuns(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	state, err := f.node.Client().State(t.Context(), f.triple)
	must(t, err)
	other := state.Entries[0]
	f.tamper(eachRow("entries", func(r *artifact.Record) {
		r.Program, r.Libraries, r.Constants = other.Program, other.Libraries, other.Constants
	}))
	careless, careful := testworker.New(t, f.node.URL()), testworker.New(t, f.node.URL(), f.trusting())
	if got := first(careless.StartRun(three, "double").Outputs()); got != 9 {
		t.Fatalf("without trusted keys the swapped program gave %v", got)
	}
	compiles := func(ref string) {
		t.Helper()
		if run := careful.StartRun(three, ref); run.Report().Source != "compiled" || first(run.Outputs()) != 6 {
			t.Errorf("%s was %s, and gave %v", ref, run.Report().Source, first(run.Outputs()))
		}
	}
	compiles("double")

	// What the careless worker left in its cache is checked too.
	cache := t.TempDir()
	careless.Do("pull", "double", "--cache", cache)
	if pulled := careful.Do("pull", "double", "--json"); !strings.Contains(pulled, `"entries": 0`) {
		t.Errorf("pull took %s", pulled)
	}
	careful.Start("export", "double", "--output", filepath.Join(t.TempDir(), "b.zip")).Expect(0, "left out entry")
	f.builder.Start("sign", "double").Expect(1, "has been changed")

	// The forged entry bears the builder's key and its ID, and still gives way.
	f.load("double", 2)
	expect(t, true, f.modelWorkers())
	f.overwritten = nil

	f.tamper(eachRow("codes", func(c *artifact.Code) { c.Signatures = nil }))
	careful.StartRun(three, f.double.String()).Expect(3, "it is not signed")
	f.tamper(eachRow("codes", func(c *artifact.Code) { c.Source = state.Code.Source }))
	careful.StartRun(three, "double").Expect(3, "has been changed")
	careful.StartRun(three, f.double.Short()).Expect(3, "is not trusted")

	f.node.Stop()
	careful.StartRun(three, "double", "--cache", cache, "--allow-stale", "--run-only").Expect(3, "has been changed")
}

func TestWhatAWriterPublishesFirstBlocksNoBuilder(t *testing.T) {
	t.Parallel()
	f, ctx := newFleet(t), t.Context()
	c := f.node.Client()
	good, err := c.State(ctx, f.double)
	must(t, err)
	f.builder.Do("rm", "double")
	f.builder.Do("gc")

	junk := sample.New("junk")
	forged, description := good.Entries[0].Entry, good.Code
	forged.Program, forged.Libraries, forged.Constants = junk.Entries[0].Program, nil, nil
	description.Source = junk.Code.Source
	p := artifact.Publication{Code: description, Name: "double", Entries: []artifact.Entry{forged}}
	if _, err := c.Publish(ctx, p, junk.Open); !errors.Is(err, artifact.Invalid) {
		t.Errorf("a signature of other bytes was answered with %v", err)
	}
	p.Code.Signatures, p.Entries[0].Signatures = nil, nil
	_, err = c.Publish(ctx, p, junk.Open)
	must(t, err)
	for _, set := range []artifact.SignatureSet{
		{OfCode: good.Code.Signatures},
		{OfEntries: map[artifact.Digest][]artifact.Signature{forged.ID(): good.Entries[0].Signatures}},
		{OfNames: map[string][]artifact.Signature{"other": good.NameSignatures["double"]}},
	} {
		set.Code = f.double
		if _, err := c.Sign(ctx, set); !errors.Is(err, artifact.Invalid) {
			t.Errorf("%+v was answered with %v", set, err)
		}
	}
	expect(t, false, f.modelWorkers())

	f.load("double", 2)
	_, err = c.Publish(ctx, p, junk.Open) // and what is unsigned replaces nothing
	must(t, err)
	expect(t, true, f.modelWorkers())
	f.builder.Do("gc")
	f.builder.Do("verify")

	// A version of a model is a code that its name was signed for.
	testworker.New(t, f.node.URL()).Do("tag", "double", "triple")
	f.builder.Do("rollback", "triple")
	if f.infers(t, "triple/versions/"+f.double.Short()) || !f.infers(t, "double/versions/"+f.double.Short()) {
		t.Error("/v2/ does not check the name of a version")
	}
}

func TestANodeCompilesNoModelOfAWriterWithoutAKey(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	testworker.New(t, f.node.URL()).StartRun(three, times(t, 5), "--remote").Expect(3, "it is not signed")
	c, code := f.node.Client(), f.unsigned(times(t, 7))
	if _, err := c.Run(t.Context(), artifact.Call{Code: code.Hash.String(), Inputs: three}); !errors.Is(err, artifact.Miss) {
		t.Errorf("a call by its hash gave %v", err)
	}
}

// unsigned loads a model without a key.
func (f *fleet) unsigned(path string) artifact.Code {
	testworker.New(f.t, f.node.URL()).Do("load", path, "--name", "unsigned")
	state, err := f.node.Client().Timeline(f.t.Context(), "unsigned", 0)
	must(f.t, err)
	return state.Code
}

func TestAWriterCannotSwapTheInputsOfARemoteCall(t *testing.T) {
	t.Parallel()
	f, ctx, m := newFleet(t), t.Context(), onnxtest.New()
	m.Output(m.Op("Sub", m.Input("a", artifact.Float32, 2), m.Input("b", artifact.Float32, 2)), artifact.Float32)
	f.builder.Do("load", m.Save(t), "--name", "minus")
	c, nine := f.node.Client(), artifact.NewTensor(artifact.Float32, []int64{2}, []float32{9, 9})
	call := artifact.Call{Code: "minus", Inputs: []artifact.Tensor{nine, three[0]}, InputNames: []string{"a", "b"}}
	answer, err := c.Run(ctx, call) // the node now has the code open
	must(t, err)
	isSix(t, answer.Outputs, nil)

	state, err := c.State(ctx, answer.Code)
	must(t, err)
	slices.Reverse(state.Code.Inputs)
	state.Code.Signatures = nil
	_, err = c.Publish(ctx, stranger.SignPublication(artifact.Publication{Code: state.Code}), nil)
	must(t, err)
	if answer, err := c.Run(ctx, call); !errors.Is(err, artifact.Miss) {
		t.Errorf("the call gave %v and %v", answer, err)
	}
}

func TestSigningALabelSignsNoModelThatBearsIt(t *testing.T) {
	t.Parallel()
	f, ctx := newFleet(t), t.Context()
	f.python(t, f.trusting(), "ARTIFACT_SIGN_KEY="+f.keyFile)
	c, code := f.node.Client(), f.unsigned(times(t, 5))
	state, err := c.State(ctx, code.Hash)
	must(t, err)
	entry := state.Entries[0].Entry
	entry.Backend, entry.Origin = "other", artifact.Origin{Job: "job", Label: "test/job"}
	_, err = c.Publish(ctx, artifact.Publication{Code: code, Entries: []artifact.Entry{entry}, Began: state.Revision}, nil)
	must(t, err)

	f.builder.Do("sign", "test/job")
	state, err = c.State(ctx, code.Hash)
	if must(t, err); len(state.Code.Signatures) > 0 {
		t.Error("the writer's model is now signed")
	}
}

func TestJobsThatCheckUseAndSignOnlyWhatIsTrusted(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	if f.python(t, f.trusting()) || f.python(t) || !f.python(t) || f.python(t, f.trusting()) {
		t.Error("a job that checks published without a key, or used an unsigned entry")
	}
	f.builder.Do("sign", "test/job", "--untrusted")
	if !f.python(t, f.trusting()) {
		t.Error("Python refuses what artifactctl signed")
	}

	// One machine restores an unsigned folder, and then runs a job that checks and signs.
	share(testworker.New(t, f.node.URL()), t.TempDir(), "printf unsigned >kernel")
	machine, dir := []string{"ARTIFACT_CACHE=" + t.TempDir()}, t.TempDir()
	if got := share(testworker.New(t, f.node.URL(), machine...), dir, "true"); got != "unsigned" {
		t.Fatalf("the folder held %q", got)
	}
	signer := testworker.New(t, f.node.URL(), append(machine, f.trusting(), "ARTIFACT_SIGN_KEY="+f.keyFile)...)
	if got := share(signer, dir, "printf signed >>kernel"); got != "" {
		t.Errorf("the signer's job found %q", got)
	}
	share(testworker.New(t, f.node.URL()), t.TempDir(), "printf more >other")
	checker := testworker.New(t, f.node.URL(), f.trusting())
	if got := share(checker, t.TempDir(), "ls"); got != "signedkernel\n" {
		t.Errorf("a job that checks found %q", got)
	}
	if env := checker.Do("wrap", "--", "env"); strings.Contains(env, "CCACHE_REMOTE_STORAGE=") || strings.Contains(env, "wrap-gocacheprog") || strings.Contains(env, "SCCACHE_WEBDAV") {
		t.Error("wrap points a compiler that checks nothing at the store")
	}
}

// rewrite copies a bundle, with one text in its manifest replaced.
func rewrite(t *testing.T, path, old, replacement string) string {
	from, err := zip.OpenReader(path)
	must(t, err)
	defer from.Close()
	dir := filepath.Join(t.TempDir(), "bundle")
	must(t, os.CopyFS(dir, from))
	manifest := filepath.Join(dir, "bundle.json")
	text, err := os.ReadFile(manifest)
	if must(t, err); !bytes.Contains(text, []byte(old)) {
		t.Fatalf("%q is not in %s", old, text)
	}
	must(t, os.WriteFile(manifest, bytes.Replace(text, []byte(old), []byte(replacement), 1), 0o600))
	return dir
}

func TestBackupsAndBundlesKeepSignaturesAndAChangedBundleMisses(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	backup, bundle := filepath.Join(t.TempDir(), "backup"), filepath.Join(t.TempDir(), "double.zip")
	f.builder.Do("backup", backup)
	f.builder.Do("export", "double", "--output", bundle)
	for _, fill := range [][]string{{"restore", backup}, {"load", bundle}} {
		w := testworker.New(t, "", f.trusting())
		w.Do(fill...)
		isSix(t, w.StartRun(three, "double", "--run-only").Outputs(), nil)
	}
	// Not even a worker with the key signs a changed bundle.
	signer := func() *testworker.Worker { return testworker.New(t, "", f.trusting(), "ARTIFACT_SIGN_KEY="+f.keyFile) }
	signer().Start("load", rewrite(t, bundle, `"name":"double"`, `"name":"triple"`)).Expect(1, `its name "triple" is not trusted`)
	signer().StartRun(three, rewrite(t, bundle, `"name":"x"`, `"name":"y"`)).Expect(3, "has been changed")
	w := signer()
	w.Start("load", rewrite(t, bundle, `"annotation":"`, `"annotation":"x`)).Expect(0, "left out entry")
	w.StartRun(three, "double", "--run-only").Expect(3, "trusted key")
}
