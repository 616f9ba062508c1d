package tensorfile

import (
	"archive/zip"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/npy"
	"github.com/artifactd/artifactd/internal/system/memory"
)

func readNPY(file io.Reader, length int64) (artifact.Tensor, error) {
	r := bufio.NewReaderSize(file, npy.MaxHeaderBytes)
	start, err := r.Peek(npy.MaxHeaderBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return artifact.Tensor{}, err
	}
	size, err := npy.FileSize(start)
	if err != nil {
		return artifact.Tensor{}, err
	}
	if length != unknownSize && length != size {
		return artifact.Tensor{}, fmt.Errorf("the .npy file is truncated or damaged: it has %d bytes, and its header calls for %d", length, size)
	}
	data, err := memory.ReadAll(r, size, size)
	if errors.Is(err, memory.ErrTooLong) {
		err = fmt.Errorf("the .npy file goes on after the %d bytes that its header calls for", size)
	}
	if err != nil {
		return artifact.Tensor{}, err
	}
	return npy.Decode(data)
}

// listNPZ lists the arrays of an archive. It reads none, since those that are no input may be large, or text.
func (f *File) listNPZ(path string, r io.Reader, size int64) error {
	var content io.ReaderAt = f.file
	if size == unknownSize { // an archive's directory is at its end
		const unlimited = 1 << 62
		data, err := memory.ReadAll(r, 0, unlimited)
		if err != nil {
			return err
		}
		content, size = bytes.NewReader(data), int64(len(data))
	}
	archive, err := zip.NewReader(content, size)
	if err != nil {
		return damaged(err)
	}
	for _, member := range archive.File {
		name, isArray := strings.CutSuffix(member.Name, ".npy")
		if !isArray || strings.HasPrefix(name, "__MACOSX/") {
			continue
		}
		// numpy.savez gives these names to its positional arguments.
		f.Keyed = f.Keyed || name != fmt.Sprint("arr_", len(f.Items))
		f.Items = append(f.Items, Item{name, path + ":" + name, func(artifact.DType, bool) (artifact.Tensor, error) { return readMember(member) }})
	}
	if len(f.Items) == 0 {
		return errors.New("it is an archive with no .npy in it, as a .pt file is; save the arrays with numpy.savez")
	}
	return nil
}

func readMember(member *zip.File) (artifact.Tensor, error) {
	r, err := member.Open()
	if err != nil {
		return artifact.Tensor{}, damaged(err)
	}
	defer r.Close()
	return readNPY(memberReader{r}, int64(member.UncompressedSize64))
}

func damaged(err error) error { return fmt.Errorf("the archive is truncated or damaged: %w", err) }

// A memberReader says what the errors of decompression mean.
type memberReader struct{ io.Reader }

func (r memberReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged(err)
	}
	return n, err
}
