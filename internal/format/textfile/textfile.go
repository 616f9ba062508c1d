// Package textfile reads the text files that people write, as UTF-8.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/artifactd/artifactd/internal/system/memory"
)

// maxFileBytes is the limit on a file of settings, a token or certificates.
const maxFileBytes = 1 << 20

// NewReader drops a byte order mark, and converts the UTF-16 that one announces,
// as Windows PowerShell and spreadsheets write it. Other bytes pass unchanged.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// ReadFile returns the text of a file of up to 1 MiB.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := memory.ReadAll(NewReader(f), 0, maxFileBytes)
	if errors.Is(err, memory.ErrTooLong) {
		err = fmt.Errorf("%s is over the limit of %d MiB", path, maxFileBytes>>20)
	}
	return text, err
}
