package signing_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/signing"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
	"github.com/artifactd/artifactd/internal/testing/testworker"
)

var must = testcluster.Must

func signer(name string) signing.Keys {
	return signing.Keys{Private: ed25519.NewKeyFromSeed(sample.Bytes(name, ed25519.SeedSize))}
}

func entry() *artifact.Entry {
	return &artifact.Entry{
		Format: 1, Code: artifact.Digest{1}, Kind: artifact.JIT, Backend: "b", Guards: json.RawMessage(`{"a": "<"}`),
		Target:  artifact.Target{OS: "linux", Arch: "amd64", ABI: 1, Features: []string{"fma"}},
		Program: artifact.Blob{Digest: artifact.Digest{2}, Size: 3}, Libraries: []artifact.Blob{{Digest: artifact.Digest{4}, Size: 5}},
		Constants: []artifact.Blob{{Digest: artifact.Digest{6}, Size: 7}}, Edges: []artifact.Edge{{Kind: artifact.OnName, To: "é"}}, Annotation: "x",
	}
}

func code() *artifact.Code {
	return &artifact.Code{
		Hash: artifact.Digest{1}, Language: "onnx", Source: []artifact.File{{Path: "m", Blob: artifact.Blob{Digest: artifact.Digest{2}, Size: 3}}},
		Inputs:  []artifact.Param{{Name: "x", DType: artifact.Int8, Axes: []artifact.Axis{{Size: -1, Name: "n"}}}},
		Outputs: []artifact.Param{{Name: "y", DType: artifact.Bool, Axes: []artifact.Axis{{Size: 2}}}},
	}
}

// Stored signatures are of these bytes, so they never change.
func TestTheMessagesAreAsTheyAlwaysWere(t *testing.T) {
	for want, got := range map[string]signing.Message{
		`17:artifactd entry 1,1:1,64:01~,3:jit,1:b,5:linux,5:amd64,1:1,1:1,3:fma,14:{"a":"\u003c"},64:02~,1:3,` +
			`1:1,64:04~,1:5,1:1,64:06~,1:7,1:1,4:name,2:é,1:x,`: signing.EntryMessage(entry()),
		`16:artifactd code 1,64:01~,4:onnx,1:1,1:x,4:int8,1:1,2:-1,1:n,1:1,1:y,4:bool,1:1,1:2,0:,1:1,1:m,64:02~,1:3,`: signing.CodeMessage(code()),
		`16:artifactd name 1,4:prod,64:01~,`: signing.NameMessage("prod", artifact.Digest{1}),
	} {
		if want = strings.ReplaceAll(want, "~", strings.Repeat("0", 62)); string(got) != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

// eachChange changes each part of a value in turn, and undoes that after calling check.
func eachChange(path string, v reflect.Value, check func(path string)) {
	before := reflect.New(v.Type()).Elem()
	before.Set(v)
	defer v.Set(before)
	switch {
	case v.Type() == reflect.TypeFor[json.RawMessage]():
		v.SetBytes([]byte(`{"a": ">"}`))
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			if name := v.Type().Field(i).Name; !slices.Contains([]string{"Signatures", "Origin", "CompileSeconds"}, name) {
				eachChange(path+"."+name, v.Field(i), check)
			}
		}
		return
	case v.Kind() == reflect.Array:
		v.Index(v.Len() - 1).SetUint(9)
	case v.Kind() == reflect.Slice:
		eachChange(path+"[0]", v.Index(0), check)
		v.SetLen(0)
	case v.CanInt():
		v.SetInt(v.Int() + 1)
	case v.CanUint():
		v.SetUint(v.Uint() + 1)
	default:
		v.SetString(v.String() + "x")
	}
	check(path)
}

// A field that is added to an entry or a code fails this test, until it is signed or listed in eachChange.
func TestEveryFieldIsSigned(t *testing.T) {
	e, c, seen := entry(), code(), map[string]string{}
	check := func(path string) {
		messages := string(signing.EntryMessage(e)) + string(signing.CodeMessage(c))
		if other, repeated := seen[messages]; repeated {
			t.Errorf("changing %s gives the same message as changing %s", path, other)
		}
		seen[messages] = path
	}
	check("nothing")
	eachChange("entry", reflect.ValueOf(e).Elem(), check)
	eachChange("code", reflect.ValueOf(c).Elem(), check)
	c.Inputs[0].Axes = nil
	check("the rank to an open one")
	if len(seen) < 40 {
		t.Errorf("only %d changes were made", len(seen))
	}
}

func TestPythonBuildsSignsAndVerifiesAsGoDoes(t *testing.T) {
	type answer struct {
		Key, Message, Signature string
		Accepts                 []bool
	}
	random, letters := rand.New(rand.NewPCG(1, 2)), []rune("a\"\\<>&:,é\n\x00\u2028\ufeff😀")
	text := func() (s string) {
		for range random.IntN(8) {
			s += string(letters[random.IntN(len(letters))])
		}
		return s
	}
	order, _ := new(big.Int).SetString("7237005577332262213973186563042994240857116359379907606001950938285454250989", 10)
	var cases bytes.Buffer
	var want []answer
	for i := range 24 {
		keys, e := signer(fmt.Sprint(i)), entry()
		e.Backend, e.Annotation, e.Edges[0].To, e.Program.Size = text(), text()+"\xff", text(), random.Int64()
		e.Libraries, e.Constants, e.Target.Features = e.Libraries[:i%2], slices.Repeat(e.Constants, i%3), e.Target.Features[:i/2%2]
		message, public := signing.EntryMessage(e), keys.Private.Public().(ed25519.PublicKey)
		good := ed25519.Sign(keys.Private, message)
		flipped := func(data []byte) []byte {
			data = slices.Clone(data)
			data[random.IntN(len(data))] ^= 1 << random.IntN(8)
			return data
		}
		unreduced := slices.Clone(good) // the same number modulo the group's order
		slices.Reverse(unreduced[32:])
		new(big.Int).Add(new(big.Int).SetBytes(unreduced[32:]), order).FillBytes(unreduced[32:])
		slices.Reverse(unreduced[32:])

		a, attempts := answer{keys.Public(), hex.EncodeToString(message), hex.EncodeToString(good), nil}, [][2]string{}
		for _, try := range [][2][]byte{{public, good}, {public, flipped(good)}, {flipped(public), good}, {public, unreduced}, {public, good[:63]}} {
			attempts = append(attempts, [2]string{hex.EncodeToString(try[0]), hex.EncodeToString(try[1])})
			a.Accepts = append(a.Accepts, ed25519.Verify(try[0], message, try[1]))
		}
		want = append(want, a)
		must(t, json.NewEncoder(&cases).Encode(map[string]any{"seed": hex.EncodeToString(keys.Private.Seed()), "entry": e, "attempts": attempts}))
	}
	python := testworker.Python(t, "testdata/agree.py")
	python.Stdin, python.Stderr = &cases, os.Stderr
	output, err := python.Output()
	must(t, err)
	answers := json.NewDecoder(bytes.NewReader(output))
	for i := range want {
		var got answer
		if must(t, answers.Decode(&got)); !reflect.DeepEqual(got, want[i]) {
			t.Errorf("case %d:\nPython %+v\nGo     %+v", i, got, want[i])
		}
	}
}

func TestAKeyFileIsReadAsPeopleSaveIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	key, err := signing.CreateKeyFile(path)
	must(t, err)
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
	if _, err := signing.CreateKeyFile(path); err == nil {
		t.Error("the key was overwritten")
	}
	clean, err := os.ReadFile(path)
	must(t, err)
	windows := strings.ReplaceAll(string(clean), "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	must(t, err)
	const script = "from artifactd._signing import *; print(format_key(Keys.from_environment().public))"
	for _, text := range []string{string(clean), "\ufeff" + windows, wide, strings.TrimSpace(string(clean))} {
		must(t, os.WriteFile(path, []byte(text), 0o600))
		if read, err := signing.ReadKeyFile(path); err != nil || !read.Equal(key) {
			t.Errorf("%.30q: %v", text, err)
		}
		python := testworker.Python(t, "-c", script)
		python.Env = append(python.Env, "ARTIFACT_SIGN_KEY="+path)
		if output, _ := python.CombinedOutput(); string(output) != (signing.Keys{Private: key}).Public()+"\n" {
			t.Errorf("%.30q in Python: %s", text, output)
		}
	}
}

func TestABadKeyIsAnErrorThatDoesNotRepeatIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	key, err := signing.CreateKeyFile(path)
	must(t, err)
	private, err := os.ReadFile(path)
	must(t, err)
	secret, good := strings.Fields(string(private))[3], signing.Keys{Private: key}.Public()
	must(t, os.WriteFile(path, private[:70], 0o600))
	for _, given := range [][2]string{
		{string(private), ""}, {path, ""}, {"", string(private)}, {"", " , "}, {"", good + "," + good[:79]},
		{"", "ed25519:" + strings.Repeat("0", 72)}, {"", strings.Repeat(good+",", 65)},
	} {
		if _, err := signing.ReadKeys(given[0], given[1]); err == nil || strings.Contains(err.Error(), secret) {
			t.Errorf("%.40q: %v", given, err)
		}
		python := testworker.Python(t, "-c", "from artifactd._options import Options; Options.resolve()")
		python.Env = append(python.Env, "ARTIFACT_SIGN_KEY="+given[0], "ARTIFACT_TRUSTED_KEYS="+given[1])
		if output, _ := python.CombinedOutput(); !bytes.Contains(output, []byte("ValueError: ")) || bytes.Contains(output, []byte(secret)) {
			t.Errorf("%.40q in Python: %s", given, output)
		}
	}
	if keys, err := signing.ReadKeys("", "\ufeff"+good+", "+signer("other").Public()+"\r\n"); err != nil || len(keys.Trusted) != 2 {
		t.Errorf("a pasted list gave %v, %v", keys, err)
	}
}

func TestAListKeepsTheNewestSignatureOfTheNewestKeys(t *testing.T) {
	message := signing.NameMessage("n", artifact.Digest{1})
	var list []artifact.Signature
	var keys []string
	for i := range signing.MaxSignatures + 2 {
		key := signer(fmt.Sprint(i))
		list, keys = key.Sign(message, key.Sign(signing.Message("other bytes"), list)), append(keys, key.Public())
	}
	if got := message.Signers(list); len(list) != signing.MaxSignatures || !slices.Equal(got, keys[2:]) {
		t.Errorf("%d signatures, by %q", len(list), got)
	}
}
