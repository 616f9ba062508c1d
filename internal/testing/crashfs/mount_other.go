//go:build !linux

package crashfs

import "errors"

func (*Disk) mount() (unmount func() error, err error) {
	return nil, errors.New("the file system that simulates power loss needs Linux")
}
