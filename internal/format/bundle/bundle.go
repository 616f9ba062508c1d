// Package bundle reads and writes bundles: folders or zip files that hold native
// code and a manifest. A manifest either describes kernels that a person brings,
// or lists the entries of a code that was exported from a store.
package bundle

import (
	"archive/zip"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/textfile"
	"github.com/artifactd/artifactd/internal/system/memory"
)

// Backend is that of the entries which a written manifest describes.
const Backend = "bundle/1"

const (
	manifestName     = "bundle.json"
	maxManifestBytes = 16 << 20
	// A manifest's values are counted by commas; three bytes of JSON can decode to a whole task.
	maxManifestValues = 1 << 20
	// maxBuiltBytes limits the programs and guards that all of a manifest's variants come to.
	maxBuiltBytes = 256 << 20
)

// A Bundle is an open bundle.
type Bundle struct {
	Name    string
	Code    artifact.Code
	Depends []string // as the manifest's author wrote them
	// Origin is a revision at which an export's entries were valid in the store that
	// they came from. It is zero if that is unknown, and for any other bundle.
	Origin artifact.Cursor

	files     fs.FS
	closer    io.Closer
	manifest  manifest
	signature *signature                 // of a written manifest
	blobs     map[string]artifact.Blob   // by path
	paths     map[artifact.Digest]string // the reverse
	made      map[artifact.Digest][]byte // blobs that are in no file
	linked    map[string]*libraries      // by architecture and files, which variants often share
}

// Is reports whether name is a manifest, a folder with one, or a zip file.
func Is(name string) bool {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		_, err = os.Lstat(filepath.Join(name, manifestName))
		return err == nil
	}
	f, err := os.Open(name)
	if err != nil {
		return false
	}
	defer f.Close()
	magic := make([]byte, 4)
	_, _ = io.ReadFull(f, magic) // a shorter file matches nothing
	return string(magic) == "PK\x03\x04" || filepath.Base(name) == manifestName
}

// Open reads a bundle's manifest and works out its code.
func Open(name string) (*Bundle, error) {
	b := &Bundle{
		blobs: map[string]artifact.Blob{}, paths: map[artifact.Digest]string{},
		made: map[artifact.Digest][]byte{}, linked: map[string]*libraries{},
	}
	if err := b.openFiles(name); err != nil {
		return nil, err
	}
	if err := b.readManifest(); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Bundle) openFiles(name string) error {
	name, err := filepath.Abs(name)
	if err != nil {
		return err
	}
	if filepath.Base(name) == manifestName {
		name = filepath.Dir(name)
	}
	b.Name = filepath.Base(name)
	if info, err := os.Stat(name); err != nil || info.IsDir() {
		root, err := os.OpenRoot(name) // it follows no link out of the folder
		if err == nil {
			b.files, b.closer = root.FS(), root
		}
		return err
	}
	archive, err := zip.OpenReader(name)
	if err != nil {
		return fmt.Errorf("it is not a whole zip file: %w", err)
	}
	b.files, b.closer, b.Name = archive, archive, strings.TrimSuffix(b.Name, filepath.Ext(name))
	// Zipping a folder puts everything one level down.
	if _, err := fs.Stat(archive, manifestName); err != nil {
		if nested, _ := fs.Glob(archive, "*/"+manifestName); len(nested) == 1 {
			b.files, _ = fs.Sub(archive, path.Dir(nested[0]))
		}
	}
	return nil
}

func (b *Bundle) readManifest() error {
	f, size, err := b.open(manifestName, maxManifestBytes)
	if err != nil {
		return err
	}
	defer f.Close()
	text, err := memory.ReadAll(textfile.NewReader(f), size, maxManifestBytes)
	if err != nil {
		return fmt.Errorf("read %q: %w", manifestName, err)
	}
	b.manifest, err = parseManifest(text)
	if err != nil {
		return fmt.Errorf("%s: %w", manifestName, err)
	}
	b.Name, b.Depends = cmp.Or(b.manifest.Name, b.Name), b.manifest.Depends
	if b.manifest.Exported != nil {
		b.Code = b.manifest.Exported.Code
		return b.readOrigin()
	}
	return b.describe()
}

// Publication checks the bundle and gives its precompile entries. It links object
// files with $CC, and loads no code.
func (b *Bundle) Publication(ctx context.Context) (artifact.Publication, error) {
	p := artifact.Publication{Code: b.Code, Name: b.Name}
	var err error
	if exported := b.manifest.Exported; exported != nil {
		p.Entries, p.Depends, err = exported.Entries, exported.Depends, b.checkExported(ctx)
		if err == nil {
			err = b.addSignatures(&p)
		}
	} else {
		p.Entries, err = b.build(ctx)
	}
	return p, err
}

// OpenBlob gives the bytes of a blob that the publication names.
func (b *Bundle) OpenBlob(blob artifact.Blob) (io.ReadCloser, error) {
	if data, ok := b.made[blob.Digest]; ok {
		return io.NopCloser(bytes.NewReader(data)), nil
	}
	f, _, err := b.open(cmp.Or(b.paths[blob.Digest], blobPath(blob)), math.MaxInt64)
	return f, err
}

// Close closes the bundle's files.
func (b *Bundle) Close() error { return b.closer.Close() }

// open returns a file of at most limit bytes, and its size.
func (b *Bundle) open(name string, limit int64) (fs.File, int64, error) {
	if !fs.ValidPath(name) {
		return nil, 0, fmt.Errorf("the path %q leaves the bundle", name)
	}
	info, err := fs.Stat(b.files, name) // first, since opening a pipe would wait forever
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, 0, fmt.Errorf("the bundle has no file %q", name)
	case err != nil:
		return nil, 0, fmt.Errorf("%q leaves the bundle or cannot be read: %w", name, err)
	case !info.Mode().IsRegular():
		return nil, 0, fmt.Errorf("%q is not a regular file", name)
	case info.Size() < 0 || info.Size() > limit:
		return nil, 0, fmt.Errorf("%q has %d bytes, and the limit is %d", name, info.Size(), limit)
	}
	f, err := b.files.Open(name)
	return f, info.Size(), err
}

func (b *Bundle) read(name string, limit int64) ([]byte, error) {
	f, size, err := b.open(name, limit)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// A zip file's checksum is compared only at the end of the file, so this reads on to there.
	data, err := memory.ReadAll(f, size, limit)
	if err != nil {
		return nil, fmt.Errorf("read %q: %w", name, err)
	}
	if blob, hashed := b.blobs[name]; hashed && blob != artifact.BlobOf(data) {
		return nil, fmt.Errorf("%q changed while it was read", name)
	}
	return data, nil
}

// hash makes a file of at most limit bytes available as a blob.
func (b *Bundle) hash(name string, limit int64) error {
	if _, hashed := b.blobs[name]; hashed {
		return nil
	}
	f, _, err := b.open(name, limit)
	if err != nil {
		return err
	}
	defer f.Close()
	sum := sha256.New()
	size, err := io.Copy(sum, f)
	if err != nil {
		return fmt.Errorf("read %q: %w", name, err)
	}
	blob := artifact.Blob{Digest: artifact.Digest(sum.Sum(nil)), Size: size}
	b.blobs[name], b.paths[blob.Digest] = blob, name
	return nil
}

// keep makes data available as a blob.
func (b *Bundle) keep(data []byte) artifact.Blob {
	blob := artifact.BlobOf(data)
	b.made[blob.Digest] = data
	return blob
}
