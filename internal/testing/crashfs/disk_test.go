package crashfs_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/internal/system/disk"
	"github.com/artifactd/artifactd/internal/testing/crashfs"
	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/internal/testing/sample"
)

type fataler interface {
	Helper()
	Fatal(...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A folder runs commands such as "write a 0 xy" below a path. There, each letter stands for a sector.
type folder string

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

func (f folder) writeAt(name string, data []byte, offset int64) error {
	file, err := os.OpenFile(f.path(name), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, offset)
	return errors.Join(err, file.Close())
}

func (f folder) run(command string) error {
	words := strings.Fields(command)
	switch words[0] {
	case "write":
		var data []byte
		for _, letter := range []byte(words[3]) {
			data = append(data, bytes.Repeat([]byte{letter}, crashfs.SectorSize)...)
		}
		return f.writeAt(words[1], data, int64(words[2][0]-'0')*crashfs.SectorSize)
	case "truncate":
		return os.Truncate(f.path(words[1]), int64(words[2][0]-'0')*crashfs.SectorSize)
	case "sync":
		return disk.Sync("test", f.path(words[1]))
	case "mkdir":
		return os.Mkdir(f.path(words[1]), 0o700)
	case "rename":
		return os.Rename(f.path(words[1]), f.path(words[2]))
	case "link":
		return os.Link(f.path(words[1]), f.path(words[2]))
	case "remove":
		return os.Remove(f.path(words[1]))
	}
	panic(command)
}

// files returns each file's bytes, and nothing for each folder, whose name ends in a slash.
func (f folder) files(t fataler) map[string]string {
	files := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(string(f)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() {
			files[name+"/"] = ""
			return nil
		}
		data, err := os.ReadFile(f.path(name))
		files[name] = string(data)
		return err
	}))
	return files
}

// summary shows each sector by its first byte, and a sector of zeros as a dot.
func (f folder) summary(t fataler) string {
	var parts []string
	for name, data := range f.files(t) {
		name += "="
		for sector := range slices.Chunk([]byte(data), crashfs.SectorSize) {
			name += string(max(sector[0], '.'))
		}
		parts = append(parts, name)
	}
	slices.Sort(parts)
	return strings.Join(parts, " ")
}

func TestAPowerCutLeavesExactlyTheStatesThatPOSIXAllows(t *testing.T) {
	const old = "write a 0 xx; sync a; sync .; "
	d := crashfs.Mount(t)
	for name, test := range map[string]struct{ commands, states string }{
		"what is synced stays":            {old + "write a 1 y; sync a", "a=xy"},
		"a write is torn":                 {old + "write a 0 yy", "a=xx|a=xy|a=yx|a=yy"},
		"a sector has any of its values":  {old + "write a 0 y; write a 0 z", "a=xx|a=yx|a=zx"},
		"a size comes without its bytes":  {old + "write a 2 y", "a=xx|a=xx.|a=xxy"},
		"a truncation is dropped":         {old + "truncate a 1", "a=x|a=xx"},
		"a file's sync leaves its name":   {"write a 0 x; sync a", "|a=x"},
		"a folder's sync leaves bytes":    {"write a 0 x; sync .", "a=|a=.|a=x"},
		"a folder's sync leaves its name": {"mkdir d; write d/a 0 x; sync d/a; sync d", "|d/= d/a=x"},
		"names are reordered":             {old + "link a b; remove a", "|a=xx|a=xx b=xx|b=xx"},
		"a rename overtakes the bytes":    {old + "write b 0 y; rename b a; sync .", "a=|a=.|a=y"},
		"a rename is atomic":              {old + "write b 0 y; sync b; sync .; rename b a", "a=xx b=y|a=y"},
		"so is one between folders":       {old + "mkdir d; sync .; rename a d/a; sync .", "d/= d/a=xx"},
		"a folder has one name":           {"mkdir a; sync .; rename a b; rename b c", "a/=|b/=|c/="},
	} {
		t.Run(name, func(t *testing.T) {
			random, states := rand.New(rand.NewPCG(1, 0)), map[string]bool{}
			for range 30 {
				must(t, d.Erase())
				for command := range strings.SplitSeq(test.commands, ";") {
					must(t, folder(d.Dir).run(command))
				}
				_, err := d.PowerOn(crashfs.Odds{Sectors: 0.5, Sizes: 0.5, Names: 0.5}, random)
				must(t, err)
				states[folder(d.Dir).summary(t)] = true
			}
			if got := strings.Join(slices.Sorted(maps.Keys(states)), "|"); got != test.states {
				t.Errorf("got the states %q, want %q", got, test.states)
			}
		})
	}
}

func TestItAgreesWithARealFileSystem(t *testing.T) {
	d, scratch := crashfs.Mount(t), filepath.Join(t.TempDir(), "real")
	names := rapid.SampledFrom([]string{"a", "b", "d", "d/a", "d/b"})
	property.Check(t, func(t *rapid.T) {
		must(t, errors.Join(d.Erase(), os.RemoveAll(scratch), os.Mkdir(scratch, 0o700)))
		ours, theirs := folder(d.Dir), folder(scratch)
		both := func(do func(folder) error) {
			if got, want := do(ours), do(theirs); (got == nil) != (want == nil) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
		cut := func(odds crashfs.Odds) {
			loss, err := d.PowerOn(odds, rand.New(rand.NewPCG(1, 0)))
			if err != nil || loss != (crashfs.Loss{}) {
				t.Fatalf("lost %+v, %v", loss, err)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				name, offset, size := names.Draw(t, "name"), rapid.Int64Range(0, 10000).Draw(t, "offset"), rapid.IntRange(0, 10000).Draw(t, "size")
				both(func(f folder) error { return f.writeAt(name, sample.Bytes(fmt.Sprint(offset), size), offset) })
			},
			"truncate": func(t *rapid.T) {
				name, size := names.Draw(t, "name"), rapid.Int64Range(0, 20000).Draw(t, "size")
				both(func(f folder) error { return os.Truncate(f.path(name), size) })
			},
			"change a name": func(t *rapid.T) {
				command := fmt.Sprintln(rapid.SampledFrom([]string{"mkdir", "rename", "link", "remove"}).Draw(t, "command"), names.Draw(t, "from"), names.Draw(t, "to"))
				both(func(f folder) error { return f.run(command) })
			},
			"a cut that keeps everything": func(*rapid.T) { cut(crashfs.Odds{Sectors: 1, Sizes: 1, Names: 1}) },
			"a cut after a sync of everything": func(t *rapid.T) {
				for name := range ours.files(t) {
					must(t, ours.run("sync "+name))
				}
				must(t, ours.run("sync ."))
				_, err := d.PowerOn(crashfs.Odds{}, rand.New(rand.NewPCG(1, 0)))
				must(t, err)
			},
			"": func(t *rapid.T) {
				if !maps.Equal(ours.files(t), theirs.files(t)) {
					t.Fatalf("got %s, want %s", ours.summary(t), theirs.summary(t))
				}
			},
		})
	})
}

func TestAFullDiskRefusesOnlyWhatNeedsSpace(t *testing.T) {
	d := crashfs.Mount(t)
	f := folder(d.Dir)
	d.SetFree(2 * crashfs.PageSize)
	wantFree := func(want int64) {
		t.Helper()
		if free, _, err := disk.Space(d.Dir); free != want || err != nil {
			t.Fatalf("got %d free bytes, %v; want %d", free, err, want)
		}
	}
	wantFree(2 * crashfs.PageSize)
	for _, err := range []error{f.writeAt("a", make([]byte, 3*crashfs.PageSize), 0), f.run("mkdir d")} {
		if !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("got %v, want no space", err)
		}
	}
	wantFree(0)
	must(t, f.run("write a 0 x"))
	must(t, f.run("truncate a 1"))
	wantFree(crashfs.PageSize)
}

func TestAHookCanRefuseAChangeOrCutThePower(t *testing.T) {
	d := crashfs.Mount(t)
	f := folder(d.Dir)
	d.IgnoreSyncs("b")
	for command := range strings.SplitSeq("write a 0 x; write b 0 x; write c 0 x; sync .; sync a; sync b", ";") {
		must(t, f.run(command))
	}
	d.Before(func(op crashfs.Op) bool {
		if op.Matches("sync c") {
			d.PowerOff()
		}
		return !op.Matches("write a")
	})
	for _, command := range []string{"write a 0 y", "sync c", "sync a"} {
		if err := f.run(command); !errors.Is(err, syscall.EIO) {
			t.Fatalf("%s: got %v, want an I/O error", command, err)
		}
	}
	loss, err := d.PowerOn(crashfs.Odds{}, rand.New(rand.NewPCG(1, 0)))
	must(t, err)
	if got := f.summary(t); got != "a=x b= c=" || loss != (crashfs.Loss{Sectors: 2, Sizes: 2}) {
		t.Errorf("got %q after losing %+v", got, loss)
	}
}
