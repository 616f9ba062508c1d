package bundle

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/artifactd/artifactd/artifact"
)

// originName is the file of an export that holds [Bundle.Origin]. It is optional, and
// no part of the manifest, where a reader refuses the keys that it does not know.
const originName = "origin.json"

const maxOriginBytes = 4 << 10

// originOf returns the earliest revision since which none of a state's entries has been
// published or invalidated. Changes to other codes thus leave an export's bytes the same.
func originOf(state *artifact.State) artifact.Cursor {
	origin := artifact.Cursor{History: state.History, Revision: state.Invalidated}
	for i := range state.Entries {
		origin.Revision = max(origin.Revision, state.Entries[i].Published)
	}
	return origin
}

func (b *Bundle) readOrigin() error {
	if _, err := fs.Stat(b.files, originName); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	text, err := b.read(originName, maxOriginBytes)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, &b.Origin); err != nil {
		return fmt.Errorf("%s: %w", originName, err)
	}
	return nil
}
