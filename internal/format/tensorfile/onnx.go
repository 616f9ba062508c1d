package tensorfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/internal/system/memory"
)

// maxProtoBytes is protobuf's limit on a message.
const maxProtoBytes = 2 << 30

func readProto(r io.Reader, size int64) (name string, t artifact.Tensor, err error) {
	data, err := memory.ReadAll(r, size, maxProtoBytes)
	if errors.Is(err, memory.ErrTooLong) {
		err = errors.New("it is not .npy, and is over the limit of 2 GiB for an ONNX TensorProto")
	}
	if err != nil {
		return "", t, err
	}
	name, t, err = compiler.ReadTensor(data)
	if err != nil && !errors.Is(err, memory.ErrLimit) {
		err = fmt.Errorf("%s: %w", unknownFormat, err)
	}
	return name, t, err
}

// listDataSet reads input_0.pb, input_1.pb and so on from a folder.
func (f *File) listDataSet(dir string) error {
	names, err := f.file.Readdirnames(0)
	if err != nil {
		return err
	}
	count := 0
	for _, name := range names {
		number := strings.TrimSuffix(strings.TrimPrefix(name, "input_"), ".pb")
		if name == "input_"+number+".pb" && strings.Trim(number, "0123456789") == "" {
			count++
		}
	}
	switch {
	case count > 0, slices.Contains(names, "output_0.pb"): // a model may have no inputs
	case slices.Contains(names, "test_data_set_0"):
		return fmt.Errorf("name one data set in it, such as %s", filepath.Join(dir, "test_data_set_0"))
	default:
		return errors.New("it is a folder with no input_0.pb, so not one of ONNX's test data sets")
	}
	for i := range count {
		item, err := readDataSetFile(dir, fmt.Sprintf("input_%d.pb", i))
		if err != nil {
			return err
		}
		f.Items = append(f.Items, item)
	}
	return nil
}

func readDataSetFile(dir, base string) (Item, error) {
	file, err := os.Open(filepath.Join(dir, base))
	if err != nil {
		return Item{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return Item{}, err
	}
	name, t, err := readProto(file, info.Size())
	if err != nil {
		return Item{}, fmt.Errorf("%s: %w", base, err)
	}
	return itemOf(name, file.Name(), t), nil
}
