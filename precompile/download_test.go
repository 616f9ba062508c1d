package precompile_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/internal/daemon/gateway"
	"github.com/artifactd/artifactd/internal/service/embedded"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
	"github.com/artifactd/artifactd/internal/worker/cache"
	"github.com/artifactd/artifactd/internal/worker/onnxbackend"
	"github.com/artifactd/artifactd/precompile"
)

// A fault answers a request for a blob, whose right bytes are data.
type fault func(w http.ResponseWriter, r *http.Request, data []byte)

// A faultyServer serves a real model of many layers over HTTP, and can spoil one layer's weights.
type faultyServer struct {
	url    string
	inputs []artifact.Tensor
	want   []byte
	fault  atomic.Pointer[fault]
}

func newFaultyServer(t *testing.T) *faultyServer {
	const width, layers = 256, 12 // each layer is a blob, and there are more than are fetched at once
	random := rand.New(rand.NewPCG(1, 2))
	matrix := func(rows int64) artifact.Tensor {
		values := make([]float32, rows*width)
		for i := range values {
			values[i] = (random.Float32() - 0.5) / 5
		}
		return artifact.NewTensor(artifact.Float32, []int64{rows, width}, values)
	}
	m := onnxtest.New()
	y := m.Input("x", artifact.Float32, 2, width)
	for range layers {
		y = m.Op("MatMul", y, m.Const(matrix(width)))
	}
	store := must(embedded.Open(t.TempDir()))
	source := must(onnxbackend.New(cache.New(t.TempDir(), 0), compiler.DefaultOptLevel, func(string, int64, int64) {}).OpenFile(m.Output(y, artifact.Float32).Save(t)))
	defer source.Close()
	s := &faultyServer{inputs: []artifact.Tensor{matrix(2)}}
	options := precompile.LoadOptions{Name: "m", Variants: []artifact.Variant{{Inputs: s.inputs, Target: artifact.Host()}}}
	entry := must(precompile.New(precompile.Config{Store: store, CacheDir: t.TempDir()}).Load(t.Context(), source, options)).Entries[0]

	sound, spoilt := gateway.New(store), entry.Constants[layers-3]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f := s.fault.Load()
		if f == nil || !strings.HasSuffix(r.URL.Path, spoilt.Digest.String()) {
			sound.ServeHTTP(w, r)
			return
		}
		answer := httptest.NewRecorder()
		sound.ServeHTTP(answer, r)
		w.Header().Set("Content-Length", strconv.Itoa(answer.Body.Len()))
		(*f)(w, r, answer.Body.Bytes())
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	s.want = must(s.worker(t).Run(t.Context(), s.inputs, runOnly)).Outputs[0].Data
	return s
}

// worker opens the model with an empty cache.
func (s *faultyServer) worker(t *testing.T, options ...func(*precompile.Config)) *precompile.Function {
	config := precompile.Config{Store: must(client.New([]string{s.url})), Runtime: exec.NewRuntime(2), CacheDir: t.TempDir()}
	for _, option := range options {
		option(&config)
	}
	d := precompile.New(config)
	t.Cleanup(config.Runtime.Close)
	t.Cleanup(d.Close)
	return must(d.Open(t.Context(), "m"))
}

func (s *faultyServer) spoil(t *testing.T, f fault) {
	s.fault.Store(&f)
	t.Cleanup(s.repair)
}

func (s *faultyServer) repair() { s.fault.Store(nil) }

// run returns nil only for the right result.
func (s *faultyServer) run(ctx context.Context, f *precompile.Function) error {
	result, err := f.Run(ctx, s.inputs, runOnly)
	if err == nil && !bytes.Equal(result.Outputs[0].Data, s.want) {
		return errors.New("the result is wrong")
	}
	return err
}

func TestDownloadsThatGoWrongDuringTheFirstRun(t *testing.T) {
	s := newFaultyServer(t)

	t.Run("a flipped bit fails every call until the server is sound", func(t *testing.T) {
		s.spoil(t, func(w http.ResponseWriter, _ *http.Request, data []byte) {
			data[len(data)-1] ^= 0x40
			_, _ = w.Write(data)
		})
		worker := s.worker(t)
		var calls sync.WaitGroup
		for range 4 {
			calls.Go(func() {
				if err := s.run(t.Context(), worker); err == nil || !strings.Contains(err.Error(), "do not match the hash") {
					t.Errorf("got %v", err)
				}
			})
		}
		calls.Wait()
		s.repair()
		expect(t, s.run(t.Context(), worker), nil)
	})

	t.Run("a broken connection is resumed", func(t *testing.T) {
		s.spoil(t, func(w http.ResponseWriter, _ *http.Request, data []byte) {
			s.repair()
			_, _ = w.Write(data[:len(data)/2])
		})
		expect(t, s.run(t.Context(), s.worker(t)), nil)
		expect(t, s.fault.Load(), nil)
	})

	t.Run("a lost blob is a miss until it is back", func(t *testing.T) {
		s.spoil(t, func(w http.ResponseWriter, _ *http.Request, _ []byte) {
			w.Header().Del("Content-Length")
			http.Error(w, `{"reason":"`+string(artifact.NotFound)+`","message":"it is lost"}`, http.StatusNotFound)
		})
		worker := s.worker(t)
		if err := s.run(t.Context(), worker); !errors.Is(err, precompile.ErrMiss) {
			t.Errorf("got %v", err)
		}
		s.repair()
		expect(t, s.run(t.Context(), worker), nil)
	})

	t.Run("a stall holds up neither a call that gives up nor Close", func(t *testing.T) {
		stalled, resume := make(chan struct{}), make(chan struct{})
		s.spoil(t, func(w http.ResponseWriter, r *http.Request, data []byte) {
			_, _ = w.Write(data[:len(data)-1])
			stalled <- struct{}{}
			select {
			case <-resume:
				_, _ = w.Write(data[len(data)-1:])
			case <-r.Context().Done():
			}
		})
		closed, patient := s.worker(t), s.worker(t)
		for _, worker := range []*precompile.Function{closed, patient} {
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				<-stalled
				time.Sleep(20 * time.Millisecond) // in which a run that did not wait would end
				cancel()
			}()
			if err := s.run(ctx, worker); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
		}
		closed.Close()
		s.repair()
		close(resume)
		expect(t, s.run(t.Context(), patient), nil)
	})

	t.Run("a cache that keeps nothing still serves", func(t *testing.T) {
		expect(t, s.run(t.Context(), s.worker(t, func(c *precompile.Config) { c.CacheSize = 1 })), nil)
		expect(t, s.run(t.Context(), s.worker(t, func(c *precompile.Config) { c.CacheDir = "/dev/null/cache" })), nil)
	})
}
