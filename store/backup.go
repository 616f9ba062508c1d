package store

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// A backup is a tar archive under zstd: the manifest, a snapshot, and each blob
// that is a file, in the order of their digests.
const (
	backupFormat = 1
	manifestName = "artifactd-backup.json"
	snapshotName = "state.zst"
	blobPrefix   = "blobs/"
)

type manifest struct {
	Format int `json:"format"`
	artifact.Backup
}

func (s *replica) Backup(ctx context.Context, w io.Writer, copies storeapi.Copies) error {
	s.files.addBackups(1)
	defer s.files.addBackups(-1)
	snapshot, err := s.scratch(s.db.Size())
	if err != nil {
		return err
	}
	defer snapshot.Close()
	about, size, err := s.writeCheckedSnapshot(ctx, snapshot, copies)
	if err != nil {
		return noSpace(err)
	}
	return compress(w, func(w io.Writer) error {
		archive := tar.NewWriter(w)
		add := func(name string, size int64, write func() error) error {
			if err := errors.Join(ctx.Err(), archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600})); err != nil {
				return err
			}
			return write()
		}
		text := encode(manifest{backupFormat, about})
		err := add(manifestName, int64(len(text)), func() error { _, err := archive.Write(text); return err })
		if err == nil {
			err = add(snapshotName, size, func() error { _, err := io.Copy(archive, io.NewSectionReader(snapshot, 0, size)); return err })
		}
		if err == nil {
			err = s.readAhead(ctx, io.NewSectionReader(snapshot, size, math.MaxInt64-size), copies, func(file storeapi.Placement, copies storeapi.Copies) error {
				return add(blobPrefix+file.Digest.String(), file.Size, func() error { return s.copyFile(ctx, archive, file, copies) })
			})
		}
		if err != nil {
			return err
		}
		return archive.Close()
	})
}

// addBackups counts the backups in progress. While there is one, no file is deleted.
func (f *files) addBackups(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.backups += n
}

// writeCheckedSnapshot writes a snapshot of the given size, after fetching any damaged inline
// blobs. The list of the blobs that are files follows it, since that may not fit in memory.
func (s *replica) writeCheckedSnapshot(ctx context.Context, w io.WriteSeeker, copies storeapi.Copies) (about artifact.Backup, size int64, err error) {
	for {
		var damaged []artifact.Blob
		err = s.view(func(v *view) (err error) {
			if err := v.checkNotRestoring(); err != nil {
				return err
			}
			if damaged, err = v.checkInlineBlobs(ctx); err != nil {
				return err
			}
			about = artifact.Backup{Cursor: v.Cursor(), Usage: v.Usage()}
			if err := compress(contextWriter{ctx, w}, func(w io.Writer) error { return writeDump(w, v.kv.Tx) }); err != nil {
				return err
			}
			if size, err = w.Seek(0, io.SeekCurrent); err != nil {
				return err
			}
			return v.writeFileList(w)
		})
		if len(damaged) == 0 || copies == nil {
			return about, size, err
		}
		for _, blob := range damaged {
			if err := copies.Fetch(ctx, blob); err != nil && !errors.Is(err, artifact.ErrNotFound) {
				return about, 0, err
			}
		}
	}
}

// checkInlineBlobs lists the inline blobs that are damaged, and fails if there are any.
func (v *view) checkInlineBlobs(ctx context.Context) (damaged []artifact.Blob, err error) {
	for key, row := range v.kv.Scan(blobsTable, nil, nil) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if record := parseBlobRecord(row); record.inline() {
			if _, bad := v.inlineData(digestAt(key), record); bad != nil {
				damaged, err = append(damaged, artifact.Blob{Digest: digestAt(key), Size: record.size}), bad
			}
		}
	}
	return damaged, err
}

// writeFileList writes the placement of each blob that is a file. One that does not exist still names its blob.
func (v *view) writeFileList(w io.Writer) error {
	list := bufio.NewWriter(w)
	for key, row := range v.kv.Scan(blobsTable, nil, nil) {
		if blob := v.listBlob(key, row); blob.isFile {
			blob.placement.Size = blob.Size
			if err := binary.Write(list, binary.BigEndian, &blob.placement); err != nil {
				return err
			}
		}
	}
	return list.Flush()
}

func readFileList(r io.Reader, visit func(storeapi.Placement) error) error {
	for list := bufio.NewReader(r); ; {
		var file storeapi.Placement
		if err := binary.Read(list, binary.BigEndian, &file); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(file); err != nil {
			return err
		}
	}
}

// A contextWriter stops when its context ends.
type contextWriter struct {
	ctx context.Context
	w   io.Writer
}

func (w contextWriter) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.w.Write(p)
}

// copyFile writes a blob from this replica's file. If that fails, it goes on from the bucket or from a peer's copy.
func (s *replica) copyFile(ctx context.Context, w io.Writer, file storeapi.Placement, copies storeapi.Copies) error {
	var offset int64
	copyRest := func(r io.ReadSeekCloser, err error) error {
		if err != nil {
			return err
		}
		defer r.Close()
		_, _ = r.Seek(offset, io.SeekStart) // fails only below zero
		n, err := io.Copy(w, r)
		offset += n
		return err
	}
	err := copyRest(s.openFile(file.Blob()))
	if errors.Is(err, storeapi.ErrNoCopy) && copies != nil && file.Good() {
		err = copyRest(copies.Stream(ctx, file))
	}
	if errors.Is(err, storeapi.ErrNoCopy) && copies != nil {
		err = copies.Fetch(ctx, file.Blob())
		if err == nil {
			err = copyRest(s.openFile(file.Blob()))
		}
	}
	return err
}

// CheckBackup reads a whole backup, and describes it if nothing in it is damaged or missing.
func CheckBackup(r io.Reader) (artifact.Backup, error) {
	return readBackup(r, func(kv.Table, []byte, []byte) error { return nil }, func(blob artifact.Blob, r io.Reader) error {
		digest, err := digestOf(r)
		if err == nil && digest != blob.Digest {
			return fmt.Errorf("blob %s has another digest", blob.Digest.Short())
		}
		return err
	})
}

// readBackup visits a backup's rows and then its files. The visits may see part of a damaged backup before it fails.
func readBackup(r io.Reader, row kv.Inserter, file func(artifact.Blob, io.Reader) error) (artifact.Backup, error) {
	var m manifest
	err := decompress(r, func(r *bufio.Reader) error {
		archive := tar.NewReader(r)
		if header, err := archive.Next(); err != nil {
			return fmt.Errorf("it is not an artifactd backup, or its start is damaged: %w", err)
		} else if header.Name != manifestName || json.NewDecoder(io.LimitReader(archive, 1<<20)).Decode(&m) != nil {
			return errors.New("it is not an artifactd backup, or its start is damaged")
		}
		if m.Format != backupFormat {
			return fmt.Errorf("backup format %d is unknown; this build reads format %d", m.Format, backupFormat)
		}
		wanted, err := readBackupRows(archive, row)
		if err != nil {
			return err
		}
		return readBackupFiles(archive, wanted, file)
	})
	_, isRefusal := errors.AsType[*artifact.Refusal](err)
	if _, isPath := errors.AsType[*os.PathError](err); err == nil || isRefusal || isPath || errors.Is(err, context.Canceled) {
		return m.Backup, err
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("it is cut short")
	}
	return m.Backup, artifact.Refuse(artifact.Invalid, "the backup cannot be used: %v", err)
}

// readBackupRows returns the files that the rows call for.
func readBackupRows(archive *tar.Reader, visit kv.Inserter) (files []artifact.Blob, err error) {
	if header, err := archive.Next(); err != nil {
		return nil, cutShort(err)
	} else if header.Name != snapshotName {
		return nil, errors.New("it has no state")
	}
	err = decompress(archive, func(r *bufio.Reader) error {
		return readCheckedDump(r, func(table kv.Table, key, value []byte) error {
			if record := parseBlobRecord(value); table == blobsTable && len(key) == len(artifact.Digest{}) && record.isFile() {
				files = append(files, artifact.Blob{Digest: digestAt(key), Size: record.size})
			}
			return visit(table, key, value)
		})
	})
	return files, err
}

func readBackupFiles(archive *tar.Reader, wanted []artifact.Blob, visit func(artifact.Blob, io.Reader) error) error {
	for _, blob := range wanted {
		header, err := archive.Next()
		if err != nil {
			return cutShort(err)
		}
		if header.Name != blobPrefix+blob.Digest.String() || header.Size != blob.Size {
			return fmt.Errorf("it lacks blob %s", blob.Digest.Short())
		}
		if err := visit(blob, archive); err != nil {
			return err
		}
	}
	if _, err := archive.Next(); err != io.EOF {
		return cmp.Or(err, errors.New("it has more files than its state names"))
	}
	return nil
}
