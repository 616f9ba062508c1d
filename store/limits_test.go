package store

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/capped"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// A limit builds an input of some size, and returns the function that hands it in.
type limit struct {
	name      string
	most, far int
	refusal   string
	input     func(size int) func() error
}

func (l limit) try(t *testing.T) {
	if err := l.input(l.most)(); err != nil {
		t.Errorf("%s of %d: %.300v", l.name, l.most, err)
	}
	for _, size := range []int{l.most + 1, l.far} {
		handIn := l.input(size)
		var err error
		capped.Run(t, 192*capped.MiB, func() { err = handIn() })
		if _, refused := errors.AsType[*artifact.Refusal](err); !refused || !strings.Contains(err.Error(), l.refusal) || len(err.Error()) > 400 {
			t.Errorf("%s of %d: got %.500v, want a short refusal with %q", l.name, size, err, l.refusal)
		}
	}
}

func edgesOnNames(count int) []artifact.Edge {
	edges := make([]artifact.Edge, count)
	for i := range edges {
		edges[i] = artifact.Edge{Kind: artifact.OnName, To: fmt.Sprint(i)}
	}
	return edges
}

func TestEachLimitOnAPublicationHoldsAtItsValueAndRefusesMore(t *testing.T) {
	program, serial := artifact.BlobOf([]byte("x")), 0
	s, _ := changer(t)
	publication := func(entries int) *artifact.Publication {
		serial++
		p := &artifact.Publication{Code: artifact.Code{Hash: artifact.Sum(fmt.Append(nil, serial))}, Entries: make([]artifact.Entry, entries)}
		for i := range p.Entries {
			p.Entries[i] = artifact.Entry{
				Format: artifact.EntryFormat, Code: p.Code.Hash, Kind: artifact.Precompiled, Backend: fmt.Sprint(i),
				Target: artifact.Target{OS: "linux", Arch: "amd64"}, Guards: json.RawMessage("{}"), Program: program,
			}
		}
		return p
	}
	publish := func(p *artifact.Publication) func() error {
		return func() error {
			if err := storeapi.CheckPublication(p); err != nil {
				return err
			}
			change := storeapi.Change{Index: s.Index() + 1, Payload: storeapi.Payload{Inline: []storeapi.Inline{{Blob: program, Stored: []byte("x")}}}}
			outcome, err := s.Apply(change, func(tx storeapi.Tx) (any, error) { return nil, tx.Publish(p) })
			return errors.Join(err, outcome.Result(nil))
		}
	}
	with := func(set func(p *artifact.Publication, size int)) func(int) func() error {
		return func(size int) func() error {
			p := publication(1)
			set(p, size)
			return publish(p)
		}
	}
	for _, l := range []limit{
		{"entries", 1 << 14, 200_000, "at most 16384 entries", func(size int) func() error { return publish(publication(size)) }},
		{"an entry's edges", 4096, 200_000, "limit of 4096", with(func(p *artifact.Publication, size int) { p.Entries[0].Edges = edgesOnNames(size) })},
		{"edges handed down", 4096, 200_000, "limit of 4096", with(func(p *artifact.Publication, size int) { p.Depends = edgesOnNames(size) })},
		{"edges handed down in two steps", 4096, 4098, "more than 4096", with(func(p *artifact.Publication, size int) {
			edges := edgesOnNames(size)
			_ = publish(&artifact.Publication{Code: p.Code, Depends: edges[:2048]})() // or the second step is accepted
			p.Depends = edges[2048:]
		})},
		{"entries that inherit 4096 edges", 16, 1 << 14, "65536", func(size int) func() error {
			p := publication(size)
			p.Depends = edgesOnNames(4096)
			return publish(p)
		}},
		{"inputs", 1 << 14, 1 << 20, "at most 16384 inputs", with(func(p *artifact.Publication, size int) {
			p.Frame = artifact.FrameOf(artifact.Variant{Inputs: make([]artifact.Tensor, size)})
		})},
		{"axes", 64, 1 << 20, "at most 64 axes", with(func(p *artifact.Publication, size int) {
			p.Frame = artifact.FrameState{{Sizes: make([]int64, size)}}
		})},
		{"a code's name", 255, 16 << 20, "1 to 255", with(func(p *artifact.Publication, size int) { p.Name = strings.Repeat("n", size) })},
		{"a dependency's name", 255, 16 << 20, "1 to 255", with(func(p *artifact.Publication, size int) {
			p.Entries[0].Edges = []artifact.Edge{{Kind: artifact.OnName, To: strings.Repeat("n", size)}}
		})},
		{"bytes", 16 << 20, 24 << 20, "the limit is 16777216", with(func(p *artifact.Publication, size int) {
			p.Entries[0].Annotation = "a"
			p.Entries[0].Annotation += strings.Repeat("a", size-len(encode(p)))
		})},
	} {
		l.try(t)
	}
}

func TestAFrameStateStopsGrowingAtItsLimit(t *testing.T) {
	s, change := changer(t)
	code := artifact.Code{Hash: artifact.Digest{1}}
	for _, frame := range []artifact.FrameState{
		artifact.FrameOf(artifact.Variant{Inputs: make([]artifact.Tensor, storeapi.MaxFrameInputs)}), {{Sizes: []int64{1}}},
	} {
		if err := change(1, func(tx *txn) error { return tx.Publish(&artifact.Publication{Code: code, Frame: frame}) }); err != nil {
			t.Fatal(err)
		}
	}
	if state, err := storeapi.Read(s, func(v storeapi.View) (*artifact.State, error) { return v.State(code.Hash) }); err != nil || len(state.Frame) != storeapi.MaxFrameInputs {
		t.Errorf("the frame state has %d inputs, %v", len(state.Frame), err)
	}
}

func TestEachLimitOnNamesLeasesAndTokensHoldsAtItsValueAndRefusesMore(t *testing.T) {
	s, change := changer(t)
	text := func(try func(string) error) func(int) func() error {
		return func(size int) func() error {
			text := strings.Repeat("a", size)
			return func() error { return try(text) }
		}
	}
	checked := func(refusal error, do func(*txn) error) error {
		if refusal != nil {
			return refusal
		}
		return errors.Join(change(1, do), s.Flush())
	}
	put := func(key storeapi.ObjectKey) error {
		return checked(key.Check(), func(tx *txn) error {
			blob := artifact.BlobOf(nil)
			tx.change.Payload.Inline = []storeapi.Inline{{Blob: blob}}
			return tx.PutObject(key, blob)
		})
	}
	create := func(r artifact.TokenRequest) error {
		r.Roles, r.SHA256 = []artifact.Role{artifact.RoleRead}, artifact.Sum([]byte(r.Name))
		return checked(storeapi.CheckTokenRequest(&r), func(tx *txn) error { _, err := tx.CreateToken(&r); return err })
	}
	for _, l := range []limit{
		{"a namespace", 128, 16 << 20, "1 to 128", text(func(name string) error { return put(storeapi.ObjectKey{Namespace: name, Key: "k"}) })},
		{"a key", 8192, 16 << 20, "1 to 8192", text(func(key string) error { return put(storeapi.ObjectKey{Namespace: "n", Key: key}) })},
		{"a failure", 16 << 10, 16 << 20, "at most 16384", text(func(failure string) error {
			c := &artifact.Claim{Worker: "w", Release: true, Failure: failure}
			return checked(storeapi.CheckClaim(c), func(tx *txn) error { _, err := tx.Claim(c); return err })
		})},
		{"a token's name", 128, 16 << 20, "1 to 128", text(func(name string) error { return create(artifact.TokenRequest{Grant: artifact.Grant{Name: name}}) })},
		{"a token's namespaces", 256, 1 << 20, "at most 256", func(size int) func() error {
			grant := artifact.Grant{Name: "wide", Namespaces: slices.Repeat([]string{"n"}, size)}
			return func() error { return create(artifact.TokenRequest{Grant: grant}) }
		}},
		{"a token's lifetime", 100 * 365 * 24 * 3600, 1 << 62, "100 years", func(seconds int) func() error {
			return func() error {
				return create(artifact.TokenRequest{Grant: artifact.Grant{Name: "lasting"}, Lifetime: int64(seconds)})
			}
		}},
	} {
		l.try(t)
	}
}

// backupOf wraps a compressed dump in an archive, which is not compressed yet.
func backupOf(t testing.TB, format int, state []byte) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for i, content := range [][]byte{encode(manifest{Format: format}), state} {
		if err := w.WriteHeader(&tar.Header{Name: []string{manifestName, snapshotName}[i], Size: int64(len(content))}); err != nil {
			t.Fatal(err)
		}
		_, _ = w.Write(content) // Close reports a failure
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

func compressed(parts ...[]byte) []byte {
	var packed bytes.Buffer
	_ = compress(&packed, func(w io.Writer) error { _, err := w.Write(slices.Concat(parts...)); return err }) // a buffer takes it all
	return packed.Bytes()
}

// The start of a dump, and its end if the rows add nothing to the checksum.
func dumpStart() []byte { return append([]byte(dumpMagic), dumpFormat) }
func dumpEnd() []byte   { return make([]byte, 3+16) }

func TestEachLimitOnADumpHoldsAtItsValueAndRefusesMore(t *testing.T) {
	both := func(state []byte) func() error {
		s, _ := changer(t)
		backup := compressed(backupOf(t, backupFormat, state))
		return func() error {
			_, err := CheckBackup(bytes.NewReader(backup))
			if loadErr := s.LoadSnapshot(bytes.NewReader(state)); (loadErr == nil) != (err == nil) {
				t.Errorf("as a backup it gave %v, and as a snapshot %v", err, loadErr)
			}
			return err
		}
	}
	limit{"a row", 32 << 20, 1 << 40, "the limit is 33554432", func(size int) func() error {
		start := appendRow(dumpStart(), kv.Bulk, []byte("key"), nil)
		return both(compressed(binary.AppendUvarint(start[:len(start)-1], uint64(size)), make([]byte, min(size, maxField)), dumpEnd()))
	}}.try(t)
	limit{"a window's exponent", 26, 41, zstd.ErrWindowSizeExceeded.Error(), func(exponent int) func() error {
		dump := append(dumpStart(), dumpEnd()...) // in a frame of one raw block
		return both(append([]byte{0x28, 0xb5, 0x2f, 0xfd, 0, byte(exponent-10) << 3, byte(len(dump)<<3 | 1), 0, 0}, dump...))
	}}.try(t)
}

func TestALaterFormatIsRefusedByName(t *testing.T) {
	later := compressed(append([]byte(dumpMagic), 9), dumpEnd())
	for want, archive := range map[string][]byte{
		"backup format 9 is unknown":   backupOf(t, 9, nil),
		"database format 9 is unknown": backupOf(t, backupFormat, later),
	} {
		if _, err := CheckBackup(bytes.NewReader(compressed(archive))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	s, _ := changer(t)
	if err := s.LoadSnapshot(bytes.NewReader(later)); s.Err() == nil || !strings.Contains(err.Error(), "database format 9 is unknown") {
		t.Errorf("a later leader's snapshot gave %v, and left the store at %v", err, s.Err())
	}
}
