package kv_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/store/internal/kv"
)

// A model maps a table's one-letter name and a key to a value.
type model map[string]string

func contents(tx *kv.Tx) (rows []string) {
	_ = tx.Each(func(table kv.Table, key, value []byte) error {
		rows = append(rows, fmt.Sprintf("%s%s=%s", table, key, value))
		return nil
	})
	return rows
}

func (m model) rows(prefix, from string) (rows []string) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if strings.HasPrefix(key, prefix) && key >= from {
			rows = append(rows, key+"="+m[key])
		}
	}
	return rows
}

func check(t interface{ Fatal(...any) }, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func TestItBehavesLikeAMapThatACrashTakesBackToTheLastFlush(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	keys := rapid.StringMatching(`[xy][ab]{1,3}`)
	property.Check(t, func(t *rapid.T) {
		_ = os.Remove(path)
		db, err := kv.Open(path, kv.Options{MapSize: 1 << 24})
		check(t, err)
		defer func() { _ = db.Close() }()
		now, durable := model{}, model{}
		update := func(t *rapid.T) {
			next, fail := maps.Clone(now), rapid.IntRange(0, 5).Draw(t, "fail") == 0
			saved := maps.Clone(next)
			steps := rapid.SliceOfN(rapid.SampledFrom([]string{"put", "put", "put", "delete", "save", "discard", "drain"}), 1, 8).Draw(t, "steps")
			targets := rapid.SliceOfN(keys, 8, 8).Draw(t, "keys")
			err := db.Update(func(tx *kv.Tx) error {
				for i, step := range steps {
					switch table, key := kv.Table(targets[i][:1]), []byte(targets[i][1:]); step {
					case "put":
						next[targets[i]] = strings.Repeat("v", i)
						tx.Put(table, key, []byte(next[targets[i]]))
					case "delete":
						delete(next, targets[i])
						tx.Delete(table, key)
					case "save":
						saved = maps.Clone(next)
						tx.Savepoint()
					case "discard":
						next = maps.Clone(saved)
						tx.Discard()
					case "drain":
						maps.DeleteFunc(next, func(k, _ string) bool { return strings.HasPrefix(k, targets[i]) })
						for found := range tx.Scan(table, key, nil) {
							tx.Delete(table, found)
						}
					}
				}
				if fail {
					return errors.ErrUnsupported
				}
				return nil
			})
			if !fail {
				check(t, err)
				now = next
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"update": update, "update too": update, "update more": update, "update again": update,
			"settle": func(t *rapid.T) {
				switch rapid.IntRange(0, 9).Draw(t, "how") {
				case 0:
					check(t, db.Compact())
					durable = now
				case 1, 2:
					check(t, db.Close())
					db, err = kv.Open(path, kv.Options{MapSize: 1 << 24})
					check(t, err)
					now = durable
				case 3, 4, 5:
					check(t, db.Flush())
					durable = now
				}
			},
			"": func(t *rapid.T) {
				key, from := keys.Draw(t, "key"), keys.Draw(t, "from")[1:]
				var all, scanned []string
				var value []byte
				check(t, db.View(func(tx *kv.Tx) error {
					all, value = contents(tx), slices.Clone(tx.Get(kv.Table(key[:1]), []byte(key[1:])))
					for k, v := range tx.Scan(kv.Table(key[:1]), []byte(key[1:2]), []byte(from)) {
						scanned = append(scanned, fmt.Sprintf("%s%s=%s", key[:1], k, v))
					}
					return tx.Check(t.Context())
				}))
				want, found := now[key]
				if !slices.Equal(all, now.rows("", "")) || !slices.Equal(scanned, now.rows(key[:2], key[:1]+from)) || string(value) != want || found != (value != nil) {
					t.Fatalf("got %v, the scan %v and the value %q; want %v", all, scanned, value, now)
				}
			},
		})
	})
}

func filled(t *testing.T, path string, rows int) *kv.DB {
	db, err := kv.Open(path, kv.Options{MapSize: 1 << 30})
	check(t, err)
	grow(t, db, 0, rows, 20)
	return db
}

func grow(t *testing.T, db *kv.DB, from, rows, size int) {
	check(t, db.Update(func(tx *kv.Tx) error {
		for i := range rows {
			tx.Put("t", fmt.Appendf(nil, "key%05d", from+i), make([]byte, size))
		}
		return nil
	}))
	check(t, db.Flush())
}

// With a small map this would never return: the writer would wait for the reader, to map the file again.
func TestALongReadNeitherBlocksNorSeesAGrowingWriter(t *testing.T) {
	db := filled(t, filepath.Join(t.TempDir(), "db"), 10)
	defer db.Close()
	check(t, db.View(func(tx *kv.Tx) error {
		if grow(t, db, 10, 20, 1<<20); len(contents(tx)) != 10 {
			t.Error("the reader saw later writes")
		}
		return nil
	}))
}

// Where address space is short, a flush must map the file again, and waits for every transaction.
func TestAnUpdateAReaderAndAGrowingFileDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	db, err := kv.Open(filepath.Join(t.TempDir(), "db"), kv.Options{})
	check(t, err)
	check(t, db.Update(func(tx *kv.Tx) error { tx.Put("t", []byte("key"), make([]byte, 1<<20)); return nil }))
	done := make(chan error, 3)
	go func() {
		done <- db.Update(func(*kv.Tx) error {
			go func() { done <- db.Flush() }()
			waitUntilBlockedIn("bbolt.(*DB).mmap")
			go func() { done <- db.View(func(*kv.Tx) error { return nil }) }()
			waitUntilBlockedIn("bbolt.(*DB).beginTx")
			return nil
		})
	}()
	for range 3 {
		select {
		case err := <-done:
			check(t, err)
		case <-time.After(time.Minute):
			t.Fatal("they are deadlocked")
		}
	}
	check(t, db.Close())
}

func waitUntilBlockedIn(function string) {
	for stacks := make([]byte, 1<<20); ; runtime.Gosched() {
		for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
			if strings.Contains(stack, "[sync.RWMutex.") && strings.Contains(stack, function) {
				return
			}
		}
	}
}

func TestAFileInUseIsRefusedRatherThanWaitedFor(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "db")
	defer filled(t, path, 1).Close()
	if _, err := kv.Open(path, kv.Options{}); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Fatalf("got %v", err)
	}
}

func TestAFlippedBitIsHarmlessOrReported(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	db := filled(t, filepath.Join(dir, "db"), 400)
	check(t, db.Compact()) // leaves few unused pages to hit
	var want []string
	check(t, errors.Join(db.View(func(tx *kv.Tx) error { want = contents(tx); return nil }), db.Close()))
	sound, err := os.ReadFile(filepath.Join(dir, "db"))
	check(t, err)
	reported := 0
	for at := 0; at < len(sound); at++ {
		if at%4096 >= 48 && at%97 != 0 { // every page's header, and a sample of the rest
			continue
		}
		path, damaged := filepath.Join(dir, fmt.Sprint(at)), slices.Clone(sound)
		damaged[at] ^= 1 << (at % 7)
		check(t, os.WriteFile(path, damaged, 0o600))
		db, err := kv.Open(path, kv.Options{ReadOnly: true})
		if err == nil {
			err = db.View(func(tx *kv.Tx) error {
				err := tx.Check(t.Context())
				if err == nil && !slices.Equal(contents(tx), want) {
					t.Errorf("a flip at %d changed the rows unnoticed", at)
				}
				return err
			})
			_ = db.Close()
		}
		if _ = os.Remove(path); errors.Is(err, storeapi.ErrDamaged) {
			reported++
		} else {
			check(t, err)
		}
	}
	if reported < 200 {
		t.Errorf("only %d flips were reported", reported)
	}
}
