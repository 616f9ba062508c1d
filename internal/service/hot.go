package service

import (
	"bytes"
	"context"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

const (
	maxHot = 32 << 10 // one object
	// hotGeneration is half of the memory for them.
	hotGeneration = 16 << 20
	hotOverhead   = 256
	// hotPeriod ends a generation that is not full, so that memory follows recent reads, not all reads so far.
	hotPeriod = 10 * time.Second
)

// hotCache holds the small objects that were served lately. Finding and hashing one
// again would cost as much as sending it.
type hotCache struct {
	mu         sync.RWMutex
	young, old map[hotKey]*hotObject
	bytes      int       // in young
	started    time.Time // of young
}

// A hotKey is an object's key, and the scopes through which it was found.
type hotKey struct{ Namespace, Key, scopes string }

func hotKeyOf(key storeapi.ObjectKey, scopes storeapi.Scopes) hotKey {
	return hotKey{key.Namespace, key.Key, scopes.String()}
}

// A hotObject is an object as it was at some index of the log, or later.
type hotObject struct {
	storeapi.Object
	data  []byte
	index uint64
}

// current reports whether o is still what a store at index would give.
func (o *hotObject) current(index uint64) bool {
	return o != nil && o.index == index && !o.Expired(time.Now())
}

func (o *hotObject) open() io.ReadSeekCloser { return inMemory{bytes.NewReader(o.data)} }

func (h *hotCache) get(key hotKey) *hotObject {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if o := h.young[key]; o != nil {
		return o
	}
	return h.old[key]
}

func (h *hotCache) put(key hotKey, o *hotObject) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if now := time.Now(); h.bytes > hotGeneration || now.Sub(h.started) > hotPeriod {
		h.old, h.young, h.bytes, h.started = h.young, map[hotKey]*hotObject{}, 0, now
	}
	if last := h.young[key]; last != nil {
		h.bytes += len(o.data) - len(last.data)
	} else {
		h.bytes += len(o.data) + len(key.Namespace) + len(key.Key) + hotOverhead
	}
	key, o.Scope = hotKey{strings.Clone(key.Namespace), strings.Clone(key.Key), strings.Clone(key.scopes)}, "" // or they would keep their request
	h.young[key] = o
}

// openHot opens an object that was looked up once the store had reached index, and keeps it if it is small.
func (s *Service) openHot(ctx context.Context, key hotKey, object storeapi.Object, index uint64) (io.ReadSeekCloser, error) {
	if object.Blob.Size > maxHot {
		return s.node.Blobs.Open(ctx, object.Blob)
	}
	o := &hotObject{Object: object, index: index}
	if last := s.hot.get(key); last != nil && last.Blob == object.Blob {
		o.data = last.data
	} else {
		content, err := s.node.Blobs.Open(ctx, object.Blob)
		if err != nil {
			return nil, err
		}
		defer content.Close()
		o.data = make([]byte, object.Blob.Size)
		if _, err := io.ReadFull(content, o.data); err != nil {
			return nil, err
		}
	}
	s.hot.put(key, o)
	return o.open(), nil
}

type inMemory struct{ *bytes.Reader }

func (inMemory) Close() error { return nil }
