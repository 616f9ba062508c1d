package raftlog

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"sync"

	"github.com/artifactd/artifactd/internal/system/disk"
)

const copySize = 4096

// Votes is a [raft.StableStore]. Its file holds two copies of everything, each
// overwritten in place in turn: that needs no free space, and survives both a
// torn write and a flipped bit.
type Votes struct {
	log  *Log
	file *os.File

	mu    sync.Mutex
	state votes
}

type votes struct {
	Format int               `json:"format"`
	Values map[string][]byte `json:"values"`
}

func (v *votes) encode() ([]byte, error) {
	text, err := json.Marshal(v)
	if err != nil || len(text) > copySize-crc32.Size {
		return nil, errors.Join(errors.New("the votes do not fit their file"), err)
	}
	text = append(text, bytes.Repeat([]byte{' '}, copySize-crc32.Size-len(text))...)
	return binary.BigEndian.AppendUint32(text, crc32.Checksum(text, castagnoli)), nil
}

// OpenVotes opens the votes that belong with log.
func OpenVotes(log *Log) (*Votes, error) {
	v := &Votes{log: log, state: votes{Format: format, Values: map[string][]byte{}}}
	path := filepath.Join(log.dir, "votes")
	raw, err := os.ReadFile(path)
	if _, last := log.bounds(); errors.Is(err, os.ErrNotExist) && last > 0 {
		return nil, fmt.Errorf("%w: %s is missing", ErrDamaged, path)
	} else if errors.Is(err, os.ErrNotExist) {
		raw, _ = v.state.encode()
		raw = append(raw, raw...)
		err = disk.WriteFile("votes", path, raw)
	}
	if err != nil {
		return nil, err
	}
	for offset := 0; offset+copySize <= len(raw); offset += copySize {
		found := raw[offset:][:copySize]
		text, sum := found[:copySize-crc32.Size], binary.BigEndian.Uint32(found[copySize-crc32.Size:])
		if crc32.Checksum(text, castagnoli) != sum || json.Unmarshal(text, &v.state) != nil {
			continue
		}
		if v.state.Format != format {
			return nil, fmt.Errorf("%s: format %d is unknown; this build reads format %d", path, v.state.Format, format)
		}
		v.file, err = os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		if err := v.finishWrite(found, int64(copySize-offset)); err != nil {
			return nil, errors.Join(err, v.Close())
		}
		return v, nil
	}
	return nil, fmt.Errorf("%w: %s fails its checksums", ErrDamaged, path)
}

// finishWrite makes the copy that was found durable, and then the other copy equal to it.
// A crash may have left the other torn or older, and it is the one that would be read after the next torn write.
func (v *Votes) finishWrite(found []byte, otherOffset int64) error {
	if err := disk.SyncData(v.file); err != nil {
		return err
	}
	if _, err := v.file.WriteAt(found, otherOffset); err != nil {
		return err
	}
	return disk.SyncData(v.file)
}

// Close closes the file.
func (v *Votes) Close() error { return v.file.Close() }

// Set implements [raft.StableStore]. It syncs the log first: a leader that
// steps down for a new term may then acknowledge all that it holds.
func (v *Votes) Set(key, value []byte) error {
	if err := v.log.Sync(); err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if bytes.Equal(v.state.Values[string(key)], value) {
		return nil
	}
	next := votes{Format: v.state.Format, Values: maps.Clone(v.state.Values)}
	next.Values[string(key)] = bytes.Clone(value)
	raw, err := next.encode()
	for offset := int64(0); err == nil && offset < 2*copySize; offset += copySize {
		err = v.log.Reserve.Retry(func() error { // a copy-on-write file system needs space even for this
			if _, err := v.file.WriteAt(raw, offset); err != nil {
				return err
			}
			return disk.Step("votes.write", func() error { return disk.SyncData(v.file) })
		})
	}
	if err != nil {
		v.log.fail(fmt.Errorf("writing the Raft votes: %w", err))
		return err
	}
	v.state = next
	return nil
}

// Get implements [raft.StableStore].
func (v *Votes) Get(key []byte) ([]byte, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.state.Values[string(key)], nil
}

// SetUint64 implements [raft.StableStore].
func (v *Votes) SetUint64(key []byte, value uint64) error {
	return v.Set(key, binary.BigEndian.AppendUint64(nil, value))
}

// GetUint64 implements [raft.StableStore].
func (v *Votes) GetUint64(key []byte) (uint64, error) {
	value, err := v.Get(key)
	if len(value) != 8 {
		return 0, err
	}
	return binary.BigEndian.Uint64(value), err
}
