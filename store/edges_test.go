package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/store/internal/kv"
)

func TestInvalidatingANameReachesEveryDependentDespiteResetsAndEvictions(t *testing.T) {
	_, change := changer(t)
	program := artifact.BlobOf([]byte("x"))
	codes, names := []artifact.Digest{{1}, {2}, {3}}, []string{"x", "y", "z"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		var wrong error
		builtOn := map[artifact.Digest][]string{} // by entry ID, through any others
		publish := func(tx *txn, code artifact.Digest, kind, edge, target int) error {
			entry := artifact.Entry{
				Format: artifact.EntryFormat, Code: code, Kind: []artifact.Kind{artifact.JIT, artifact.Precompiled}[kind%2],
				Backend: fmt.Sprint(len(builtOn)), Guards: json.RawMessage("{}"), Program: program,
			}
			on, reached := artifact.Edge{Kind: artifact.OnName, To: names[target]}, []string{names[target]}
			if edge > 0 {
				on, reached = onCode(codes[target]), nil
				for _, id := range tx.validEntries(codes[target]) {
					if reached = append(reached, builtOn[id]...); edge == 2 {
						on = artifact.Edge{Kind: artifact.OnEntry, To: id.String()}
						break
					}
				}
			}
			entry.Edges = []artifact.Edge{on}
			builtOn[entry.ID()] = reached
			return tx.Publish(&artifact.Publication{Code: artifact.Code{Hash: code}, Entries: []artifact.Entry{entry}, Began: tx.Cursor().Revision})
		}
		for range 40 {
			step := [4]int{random.IntN(18), random.IntN(3), random.IntN(3), random.IntN(3)}
			err := change(1, func(tx *txn) (err error) {
				tx.change.Payload.Inline = []storeapi.Inline{{Blob: program, Stored: []byte("x")}}
				switch code, name := codes[step[1]], names[step[1]]; {
				case step[0] >= 15 && tx.HasCode(code):
					_, err = tx.Reset(code, step[0] > 15)
				case step[0] >= 13:
					_, err = tx.Evict(tx.Usage().Bytes - 1)
				case step[0] >= 10:
					_, err = tx.Invalidate([]artifact.Edge{{Kind: artifact.OnName, To: name}})
					for id, reached := range builtOn {
						if slices.Contains(reached, name) && tx.hasEntry(id) {
							wrong = fmt.Errorf("entry %s is still valid", id.Short())
						}
					}
				default:
					err = publish(tx, code, step[0], step[2], step[3])
				}
				return err
			})
			wrong = errors.Join(wrong, err)
		}
		err := change(1, func(tx *txn) error {
			for _, code := range codes {
				_, _ = tx.Reset(code, true) // it may be gone
			}
			_, err := tx.Expire(0, 0)
			for _, table := range []kv.Table{entriesTable, validTable, entryIDsTable, closedTable, backedgesTable, transferredTable, recencyTable} {
				for range tx.kv.Scan(table, nil, nil) {
					wrong = fmt.Errorf("table %s still has rows", table)
				}
			}
			return err
		})
		if wrong = errors.Join(wrong, err); wrong != nil {
			t.Fatal(wrong)
		}
	}
}
