package raftcmd

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Sign adds signatures to a stored code, its names and its entries.
type Sign struct{ artifact.SignatureSet }

func (*Sign) name() string                        { return "sign" }
func (c *Sign) apply(tx storeapi.Tx) (any, error) { return nil, tx.Sign(&c.SignatureSet) }

func (c *Sign) subject() (storeapi.Trail, string) {
	return storeapi.EntryTrail, fmt.Sprintf("%s names=%s entries=%d", c.Code,
		listed(slices.Sorted(maps.Keys(c.OfNames)), strconv.QuoteToASCII), len(c.OfEntries))
}
