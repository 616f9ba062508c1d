package redis

import (
	"cmp"
	"errors"
	"io"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/service"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// clientKind is the label of this protocol's hits and misses.
const clientKind = "redis"

// stat returns each key's object, or the zero Object for a miss.
func (s *session) stat(names ...string) []storeapi.Object {
	objects, _ := s.statWithError(names)
	return objects
}

func (s *session) statWithError(names []string) (objects []storeapi.Object, err error) {
	objects, err = make([]storeapi.Object, len(names)), s.refusal
	if err == nil {
		objects, err = s.reader.Stat(s.ctx, s.keys(names)...)
	}
	s.missed(err)
	return objects, err
}

// open returns a key's value, or nil for a miss.
func (s *session) open(name string) (content io.ReadSeekCloser, size int64) {
	if s.refusal != nil {
		s.Service.CountMiss(clientKind, s.refusal)
		s.missed(s.refusal)
		return nil, 0
	}
	blob, content, err := s.reader.Open(s.ctx, s.key(name), service.ReadOptions{Client: clientKind})
	s.missed(err)
	return content, blob.Size
}

// missed logs the cause of a miss, which the client is never told.
func (s *session) missed(err error) {
	if errors.Is(err, artifact.Unavailable) {
		s.Logger.Debug("a Redis read is a miss", "error", err)
	} else if err != nil && !errors.Is(err, artifact.ErrNotFound) {
		s.Logger.Warn("a Redis read is a miss", "error", err)
	}
}

func present(o storeapi.Object) bool { return !o.Blob.Digest.IsZero() }

func (s *session) get(r *request) error { return s.send(r.args[0]) }

func (s *session) send(name string) error {
	content, size := s.open(name)
	if content == nil {
		s.out.null()
		return nil
	}
	defer content.Close()
	return s.out.stream(content, size)
}

func (s *session) getMany(r *request) error {
	s.noticeTriton(r.args[0])
	s.out.array(len(r.args))
	objects, statErr := s.statWithError(r.args) // confirms all the misses at once
	for i, o := range objects {
		if !present(o) {
			s.Service.CountMiss(clientKind, cmp.Or(statErr, artifact.ErrNotFound))
			s.out.null()
		} else if err := s.send(r.args[i]); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) getRange(r *request) error {
	first, errFirst := parseInteger(r.args[1])
	last, errLast := parseInteger(r.args[2])
	if err := cmp.Or(errFirst, errLast); err != nil {
		return err
	}
	content, size := s.open(r.args[0])
	if content == nil {
		s.out.text("")
		return nil
	}
	defer content.Close()
	start, end := span(first, last, size)
	if _, err := content.Seek(start, io.SeekStart); err != nil {
		return err
	}
	return s.out.stream(content, end-start)
}

// span turns GETRANGE's inclusive indexes, negative from the end, into a half-open range.
func span(first, last, size int64) (start, end int64) {
	if last < 0 && first < 0 && first > last {
		return 0, 0
	}
	if first < 0 {
		first = max(first+size, 0)
	}
	if last < 0 {
		last = max(last+size, 0)
	}
	end = min(last, size-1) + 1
	return min(first, end), end
}

func (s *session) exists(r *request) error {
	var count int64
	for _, o := range s.stat(r.args...) {
		if present(o) {
			count++
		}
	}
	s.out.integer(count)
	return nil
}

func (s *session) length(r *request) error {
	s.out.integer(s.stat(r.args[0])[0].Blob.Size)
	return nil
}

func timeToLive(unit int64) func(*session, *request) error {
	return func(s *session, r *request) error {
		switch o := s.stat(r.args[0])[0]; {
		case !present(o):
			s.out.integer(-2)
		case o.Expires == 0:
			s.out.integer(-1)
		default:
			s.out.integer((max(o.Expires-time.Now().UnixMilli(), 0) + unit/2) / unit)
		}
		return nil
	}
}
