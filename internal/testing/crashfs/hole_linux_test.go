package crashfs_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/internal/testing/crashfs"
)

func TestAHoleFreesSpaceAndNeedsASync(t *testing.T) {
	d := crashfs.Mount(t)
	f := folder(d.Dir)
	must(t, errors.Join(f.run("write a 0 xxxxxxxxy"), f.run("sync a"), f.run("sync .")))
	d.SetFree(0)
	file, err := os.OpenFile(f.path("a"), os.O_WRONLY, 0)
	must(t, err)
	must(t, errors.Join(unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, crashfs.PageSize), file.Close()))
	if free, _, err := disk.Space(d.Dir); free != crashfs.PageSize || err != nil || f.summary(t) != "a=........y" {
		t.Errorf("got %q and %d free bytes, %v", f.summary(t), free, err)
	}
	_, err = d.PowerOn(crashfs.Odds{}, rand.New(rand.NewPCG(1, 0)))
	if must(t, err); f.summary(t) != "a=xxxxxxxxy" {
		t.Errorf("got %q after a power cut", f.summary(t))
	}
}
