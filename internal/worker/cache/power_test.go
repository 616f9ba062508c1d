package cache

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/crashfs"
	"github.com/artifactd/artifactd/internal/testing/sample"
)

// acrossPowerCuts fills and reads a cache between power cuts, and counts the reads that hit and those that gave wrong bytes.
func acrossPowerCuts(t *testing.T, d *crashfs.Disk, bootID func(cuts int) string) (hits, wrong int) {
	random := rand.New(rand.NewPCG(1, 0))
	for cuts := range 60 {
		c := New(d.Dir, 0)
		c.boot = bootID(cuts)
		count := func(got, want []byte) {
			if hits++; !bytes.Equal(got, want) {
				wrong++
			}
		}
		for _, size := range []int{smallBlob, 3 * smallBlob} {
			key := fmt.Sprint(cuts/6, "-", size) // each lives through several cuts
			data := sample.Bytes(key, size)
			if f, err := c.Open(artifact.BlobOf(data)); errors.Is(err, fs.ErrNotExist) {
				put(t, c, data)
			} else {
				check(t, err)
				got, err := io.ReadAll(f)
				check(t, errors.Join(err, f.Close()))
				count(got, data)
			}
			if note := c.Note(key); note != nil {
				count(note, data)
			}
			check(t, c.SetNote(key, data))
		}
		// The cache syncs no folder, so most names must survive for there to be anything to read.
		odds := crashfs.RandomOdds(random)
		odds.Names = 0.9
		_, err := d.PowerOn(odds, random)
		check(t, err)
	}
	return hits, wrong
}

func TestPowerLossCausesMissesAndNeverWrongBytes(t *testing.T) {
	for name, bootID := range map[string]func(int) string{
		"with a boot ID":    func(cuts int) string { return fmt.Sprint("boot", cuts) },
		"without a boot ID": func(int) string { return "" },
	} {
		t.Run(name, func(t *testing.T) {
			if hits, wrong := acrossPowerCuts(t, crashfs.Mount(t), bootID); hits == 0 || wrong > 0 {
				t.Errorf("%d of %d hits were wrong", wrong, hits)
			}
		})
	}
}

func TestPowerLossGivesWrongBytesIfASafeguardIsLeftOut(t *testing.T) {
	t.Run("the boot ID", func(t *testing.T) {
		if _, wrong := acrossPowerCuts(t, crashfs.Mount(t), func(int) string { return "always the same" }); wrong == 0 {
			t.Error("no read was wrong")
		}
	})
	t.Run("the sync", func(t *testing.T) {
		d := crashfs.Mount(t)
		d.IgnoreSyncs("cache-v1/blobs/*")
		if _, wrong := acrossPowerCuts(t, d, func(int) string { return "" }); wrong == 0 {
			t.Error("no read was wrong")
		}
	})
}
