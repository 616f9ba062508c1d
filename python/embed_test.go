package python

import (
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestEveryModuleIsEmbedded(t *testing.T) {
	var onDisk, embedded []string
	err := fs.WalkDir(os.DirFS("src"), ".", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".py") {
			onDisk = append(onDisk, path)
		}
		return err
	})
	for _, file := range Files() {
		embedded = append(embedded, file.Path)
	}
	if err != nil || !slices.Equal(onDisk, embedded) {
		t.Errorf("%q are embedded, want %q (%v)", embedded, onDisk, err)
	}
}
