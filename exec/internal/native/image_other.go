//go:build !linux

package native

import (
	"errors"
	"os"
)

// An image is a private, unchanging file that the loader can open by path.
type image struct{ path string }

func newImage(data []byte) (image, error) {
	f, err := os.CreateTemp("", "artifactd-kernels-*")
	if err != nil {
		return image{}, err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Close()); err != nil {
		return image{}, errors.Join(err, os.Remove(f.Name()))
	}
	return image{f.Name()}, nil
}

func (i image) close() error { return os.Remove(i.path) }
