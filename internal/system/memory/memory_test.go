package memory

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/internal/testing/capped"
	"github.com/artifactd/artifactd/internal/testing/property"
)

func TestReadAllGivesEveryByteUpToTheLimitWhateverWasExpected(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		sizes := rapid.SampledFrom([]int64{0, 1, 4095, 4096, 4097, 8193, 20_000})
		size, limit := sizes.Draw(t, "size"), sizes.Draw(t, "limit")
		want := bytes.Repeat([]byte("abc"), int(size))[:size]
		got, err := ReadAll(iotest.DataErrReader(bytes.NewReader(want)), min(sizes.Draw(t, "expected"), limit), limit)
		if size > limit && !errors.Is(err, ErrTooLong) || size <= limit && (err != nil || !bytes.Equal(got, want)) {
			t.Fatalf("got %d bytes, %v", len(got), err)
		}
	})
	broken := io.MultiReader(bytes.NewReader([]byte("a")), iotest.ErrReader(io.ErrUnexpectedEOF))
	if _, err := ReadAll(broken, 0, 10); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a read that broke off gives %v", err)
	}
}

func TestACgroupsLimitCountsWhatIsInUseButNotGarbage(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has cgroups")
	}
	const size = 64 << 20
	capped.Run(t, 8*size, func() {
		defer func(actual func() (int64, string)) { residentLimit = actual }(residentLimit)
		limit := anonymousBytes() + residentReserve + size*3/2
		residentLimit = func() (int64, string) { return limit, "cgroup" }

		held, err := ReadAll(io.LimitReader(capped.Endless(1), size), size, size)
		if err != nil {
			t.Fatal(err)
		}
		if err := Check(size); !errors.Is(err, ErrLimit) {
			t.Errorf("beside as much again: got %v", err)
		}
		runtime.KeepAlive(held)
		if err := Check(size); err != nil {
			t.Errorf("once that is garbage: got %v", err)
		}
		if _, err := ReadAll(capped.Endless(1), 0, 1<<40); !errors.Is(err, ErrLimit) {
			t.Errorf("endless input: got %v", err)
		}
	})
}
