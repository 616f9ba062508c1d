package gocache

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

// adopt copies an action's output from the go command's own cache, which that command
// no longer reads once it has a GOCACHEPROG. The copy is checked against the output's ID.
func (l *local) adopt(ctx context.Context, goCache string, action []byte) (o output, ok bool) {
	if goCache == "" || l.key != "" || len(action) == 0 {
		return o, false
	}
	path := func(id []byte, suffix string) string {
		return filepath.Join(goCache, fmt.Sprintf("%02x", id[0]), fmt.Sprintf("%x-%s", id, suffix))
	}
	entry, err := os.ReadFile(path(action, "a"))
	if err != nil {
		return o, false
	}
	var actionID, outputID []byte
	var nanoseconds int64
	_, err = fmt.Sscanf(string(entry), "v1 %x %x %d %d", &actionID, &outputID, &o.Size, &nanoseconds)
	if err != nil || !slices.Equal(actionID, action) || len(outputID) != len(o.Digest) || o.Size < 0 {
		return o, false
	}
	body, err := os.Open(path(outputID, "d"))
	if err != nil {
		return o, false
	}
	defer body.Close()
	o.Digest, o.Time = artifact.Digest(outputID), time.Unix(0, nanoseconds)
	o, err = l.put(ctx, action, o, body)
	return o, err == nil
}
