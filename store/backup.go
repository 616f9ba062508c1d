package store

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// A backup is a tar archive under zstd: the manifest, a snapshot, and each blob
// that is a file, in the order of their digests.
//
// A lost blob keeps its record, so it is a miss in the restored store too. An empty entry under lostPrefix
// stands for its file, or follows one that was padded when the damage showed. The archive then ends with lossName.
const (
	backupFormat = 1
	manifestName = "artifactd-backup.json"
	snapshotName = "state.zst"
	blobPrefix   = "blobs/"
	lostPrefix   = "lost/"
	lossName     = "lost.txt"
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
	lost := map[artifact.Digest]bool{}
	about, size, err := s.writeCheckedSnapshot(ctx, snapshot, copies, lost)
	if err != nil {
		return noSpace(err)
	}
	err = compress(contextWriter{ctx, w}, func(w io.Writer) error {
		archive := tar.NewWriter(w)
		text := encode(manifest{backupFormat, about})
		err := addEntry(archive, manifestName, bytes.NewReader(text), int64(len(text)))
		if err == nil {
			err = addEntry(archive, snapshotName, io.NewSectionReader(snapshot, 0, size), size)
		}
		if err == nil {
			err = s.readAhead(ctx, io.NewSectionReader(snapshot, size, math.MaxInt64-size), copies, func(file storeapi.Placement, copies storeapi.Copies) error {
				entry := &blobEntry{archive: archive, blob: file.Blob()}
				switch err := s.copyFile(ctx, entry, file, copies); {
				case err == nil:
					return entry.begin() // if it is empty
				case errors.Is(err, storeapi.ErrLost), errors.Is(err, artifact.ErrNotFound): // or has no copy here, and has since been deleted
					lost[file.Digest] = true
					return entry.markLost()
				default:
					return err
				}
			})
		}
		if err == nil && len(lost) > 0 {
			err = s.addLoss(archive, lost)
		}
		if err != nil {
			return err
		}
		return archive.Close()
	})
	if err == nil && len(lost) > 0 {
		return artifact.Refuse(artifact.MissingBlobs, "no good copy is left of %d of the blobs; the backup holds everything else", len(lost))
	}
	return err
}

func beginEntry(archive *tar.Writer, name string, size int64) error {
	return archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600})
}

func addEntry(archive *tar.Writer, name string, content io.Reader, size int64) error {
	err := beginEntry(archive, name, size)
	if err == nil {
		_, err = io.CopyN(archive, content, size)
	}
	return err
}

// addBackups counts the backups in progress. While there is one, no file is deleted.
func (f *files) addBackups(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.backups += n
}

// writeCheckedSnapshot writes a snapshot of the given size, after fetching any damaged inline blobs or
// adding them to lost. The list of the blobs that are files follows it, since that may not fit in memory.
func (s *replica) writeCheckedSnapshot(ctx context.Context, w io.WriteSeeker, copies storeapi.Copies, lost map[artifact.Digest]bool) (about artifact.Backup, size int64, err error) {
	for {
		var damaged []artifact.Blob
		err = s.view(func(v *view) (err error) {
			if err := v.checkNotRestoring(); err != nil {
				return err
			}
			if damaged, err = v.damagedInlineBlobs(ctx); err != nil {
				return err
			}
			if damaged = slices.DeleteFunc(damaged, func(blob artifact.Blob) bool { return lost[blob.Digest] }); len(damaged) > 0 {
				return nil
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
		if len(damaged) == 0 {
			return about, size, err
		}
		for _, blob := range damaged {
			if err := fetch(ctx, blob, copies); errors.Is(err, storeapi.ErrLost) {
				lost[blob.Digest] = true
			} else if err != nil && !errors.Is(err, artifact.ErrNotFound) {
				return about, 0, err
			}
		}
	}
}

// fetch gets this replica a good copy of a blob. copies may be nil.
func fetch(ctx context.Context, blob artifact.Blob, copies storeapi.Copies) error {
	if copies == nil {
		return storeapi.ErrLost
	}
	err := copies.Fetch(ctx, blob)
	if errors.Is(err, artifact.Unavailable) { // a peer that broke off at damage has set its copy aside by now
		err = copies.Fetch(ctx, blob)
	}
	return err
}

func (v *view) damagedInlineBlobs(ctx context.Context) (damaged []artifact.Blob, _ error) {
	check, err := v.checkInlineBlobs(ctx)
	if err != nil {
		return nil, err
	}
	for key, row := range v.kv.Scan(blobsTable, nil, nil) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if record := parseBlobRecord(row); record.inline() && !v.isIntact(check, digestAt(key), record) {
			damaged = append(damaged, artifact.Blob{Digest: digestAt(key), Size: record.size})
		}
	}
	return damaged, nil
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
	if errors.Is(err, storeapi.ErrNoCopy) {
		err = fetch(ctx, file.Blob(), copies)
		if err == nil {
			err = copyRest(s.openFile(file.Blob()))
		}
	}
	return err
}

// CheckBackup reads a whole backup, and describes it if nothing in it is damaged or missing,
// other than the blobs that its store had lost.
func CheckBackup(r io.Reader) (artifact.Backup, error) {
	return readBackup(r, func(kv.Table, []byte, []byte) error { return nil }, func(blob artifact.Blob, r io.Reader) error {
		digest, err := digestOf(r)
		if err == nil && digest != blob.Digest {
			return unusable(fmt.Errorf("blob %s has another digest", blob.Digest.Short()))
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
		m.Loss, err = readBackupFiles(archive, wanted, file)
		return err
	})
	_, isRefusal := errors.AsType[*artifact.Refusal](err)
	if _, isPath := errors.AsType[*os.PathError](err); err == nil || isRefusal || isPath || errors.Is(err, context.Canceled) {
		return m.Backup, err
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("it is cut short")
	}
	return m.Backup, unusable(err)
}

func unusable(cause error) error {
	return artifact.Refuse(artifact.Invalid, "the backup cannot be used: %v", cause)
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

// readBackupFiles reads the rest of the archive, and returns its description of what was lost.
func readBackupFiles(archive *tar.Reader, wanted []artifact.Blob, visit func(artifact.Blob, io.Reader) error) (loss string, _ error) {
	header, err := archive.Next()
	isAt := func(name string) bool { return err == nil && header.Name == name }
	var anyLost bool
	for _, blob := range wanted {
		if err != nil {
			return "", cutShort(err)
		}
		fault := errLacksBlob
		if isAt(blobPrefix+blob.Digest.String()) && header.Size == blob.Size {
			if fault = visit(blob, archive); fault != nil && !errors.Is(fault, artifact.Invalid) {
				return "", fault
			}
			header, err = archive.Next()
		}
		switch {
		case isAt(lostPrefix + blob.Digest.String()):
			anyLost = true
			header, err = archive.Next()
		case errors.Is(fault, errLacksBlob):
			return "", fmt.Errorf("%w %s", fault, blob.Digest.Short())
		case fault != nil:
			return "", fault
		}
	}
	if isAt(lossName) {
		text, _ := io.ReadAll(io.LimitReader(archive, 1<<20)) // Next fails too
		loss = string(text)
		_, err = archive.Next()
	}
	if err != io.EOF {
		return "", cmp.Or(err, errors.New("it has more files than its state names"))
	} else if anyLost && loss == "" {
		return "", io.ErrUnexpectedEOF
	}
	return loss, nil
}

var errLacksBlob = errors.New("it lacks blob")
