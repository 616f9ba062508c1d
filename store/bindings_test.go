package store

import (
	"testing"

	"github.com/artifactd/artifactd/artifact"
)

func TestARollbackUndoesWhatAnEarlierReleaseNamed(t *testing.T) {
	_, change := changer(t)
	var move *artifact.Move
	err := change(1, func(tx *txn) (err error) {
		for version := range byte(3) {
			code := artifact.Digest{version + 1}
			if err := tx.Publish(&artifact.Publication{Code: artifact.Code{Hash: code}}); err != nil {
				return err
			}
			if version < 2 {
				tx.addBinding("m", tx.bindings("m"), code, byLoad)
			}
			tx.setName("m", code)
		}
		move, err = tx.Rollback("m", artifact.Digest{})
		return err
	})
	if err != nil || move.Previous != (artifact.Digest{3}) || move.Code != (artifact.Digest{2}) {
		t.Errorf("the rollback gave %+v, %v", move, err)
	}
}
