package embedded

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/sample"
)

// A lateWriter lets something happen between the choice of a write's sources and the write.
type lateWriter struct {
	*folder
	before func(storeapi.Payload)
}

func (w lateWriter) Write(ctx context.Context, request storeapi.ID, command raftcmd.Command, payload storeapi.Payload, result any) (artifact.Revision, error) {
	w.before(payload)
	return w.folder.Write(ctx, request, command, payload, result)
}

func TestAWriteWhoseSourceIsDroppedMeanwhileStoresTheWholeBlob(t *testing.T) {
	ctx, data := t.Context(), sample.Bytes("base", 3<<20)
	base, tuned := sample.Source("base", data), sample.Source("tuned", sample.Edited(data, "edit", 1<<20, 1<<20, 10))
	s, err := Open(t.TempDir())
	if err == nil {
		_, err = s.Publish(ctx, base.Publication, base.Open)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	var written []int64
	late := lateWriter{s.folder, func(payload storeapi.Payload) {
		if written = append(written, payload.Files[0].Size); len(written) == 1 {
			_, errRemove := s.RemoveCode(ctx, base.Code.Hash, artifact.RemoveOptions{})
			if freed, err := s.Collect(ctx, false); errors.Join(errRemove, err) != nil || freed.Blobs != 1 {
				t.Errorf("freed %+v: %v, %v", freed, errRemove, err)
			}
		}
	}}
	codes := service.NewCodes(service.Backend{Reader: s.folder, Writer: late, Blobs: s.folder})
	_, err = codes.Publish(ctx, tuned.Publication, tuned.Open)
	if err == nil {
		err = tuned.Check(func(b artifact.Blob) (io.ReadCloser, error) { return s.OpenBlob(ctx, b) })
	}
	if err != nil || len(written) != 2 || written[0] > 1<<20 || written[1] != 3<<20+10 {
		t.Fatalf("wrote files of %v bytes, want the edit and then the whole: %v", written, err)
	}
}
