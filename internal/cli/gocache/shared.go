package gocache

import (
	"context"
	"encoding/hex"
	"errors"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
)

const maxUploads = 16 // in progress at once

// Config says where the cache is kept.
type Config struct {
	Dir       string // a folder for this cache alone
	Limit     int64  // of the folder's size, or 0 for the default
	Key       string // a build uses only the outputs in Dir that were stored with the same key
	Cluster   *client.Client
	Namespace string
	ReadOnly  bool // upload nothing
	// GoCache, if set, is the go command's own cache, and the fallback for Dir. Any build may
	// have written to it, so its outputs are used and shared only if there is no Key.
	GoCache string
	Log     *slog.Logger
}

// shared is the cluster's copy of the cache. No failure of it fails the build.
type shared struct {
	config Config
	local  *local

	// Each is cancelled by the first lasting failure, so that a build waits for at most one timeout.
	reading, writing         context.Context
	stopReading, stopWriting context.CancelFunc

	uploads sync.WaitGroup
	slots   chan struct{}
	warning sync.Once
}

func newShared(ctx context.Context, config Config, l *local) *shared {
	s := &shared{config: config, local: l, slots: make(chan struct{}, maxUploads)}
	s.reading, s.stopReading = context.WithCancel(ctx)
	s.writing, s.stopWriting = context.WithCancel(s.reading)
	if config.Cluster == nil {
		s.stopReading()
	} else if config.ReadOnly {
		s.stopWriting()
	}
	return s
}

func (s *shared) get(action []byte) (output, bool) {
	if s.reading.Err() != nil {
		return output{}, false
	}
	body, blob, err := s.config.Cluster.OpenObject(s.reading, s.config.Namespace, hex.EncodeToString(action), client.Local)
	// Its age is unknown, so `go clean -testcache` must count it as old.
	o := output{Blob: blob, Time: time.Unix(0, 0)}
	if err == nil {
		defer body.Close()
		o, err = s.local.put(s.reading, action, o, body)
	}
	if err != nil && !errors.Is(err, artifact.ErrNotFound) && s.reading.Err() == nil {
		s.warn("the build goes on without the cluster", err)
		s.stopReading()
	}
	return o, err == nil
}

// put uploads an output in the background.
func (s *shared) put(action []byte, o output) {
	if s.writing.Err() != nil {
		return
	}
	s.uploads.Go(func() {
		s.slots <- struct{}{}
		defer func() { <-s.slots }()
		if err := s.upload(action, o); errors.Is(err, artifact.TooLarge) {
			s.warn("an output is not shared", err)
		} else if err != nil && s.writing.Err() == nil {
			s.warn("the rest of the build's outputs are not shared", err)
			s.stopWriting()
		}
	})
}

func (s *shared) upload(action []byte, o output) error {
	if err := s.writing.Err(); err != nil {
		return err
	}
	f, err := os.Open(o.path)
	if err != nil {
		return err
	}
	defer f.Close()
	return s.config.Cluster.PutObject(s.writing, s.config.Namespace, hex.EncodeToString(action), f, o.Size)
}

func (s *shared) warn(message string, cause error) {
	s.warning.Do(func() { s.config.Log.Warn(message, "error", cause) })
}

// wait returns when the uploads have ended, and lets no more begin.
func (s *shared) wait() {
	s.uploads.Wait()
	s.stopReading()
}
