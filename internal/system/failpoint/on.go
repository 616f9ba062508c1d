//go:build failpoints

package failpoint

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

type point struct {
	action string
	from   int64
	hits   atomic.Int64
}

// points reads ARTIFACTD_FAILPOINTS: NAME=ACTION[@N],... An action is crash,
// full or remove, and applies from the Nth hit on.
var points = sync.OnceValue(func() map[string]*point {
	table := map[string]*point{}
	for spec := range strings.SplitSeq(os.Getenv("ARTIFACTD_FAILPOINTS"), ",") {
		name, action, _ := strings.Cut(spec, "=")
		action, count, _ := strings.Cut(action, "@")
		from, _ := strconv.ParseInt(count, 10, 64)
		table[name] = &point{action: action, from: from}
	}
	return table
})

// Hit marks a place where a test may crash the process or inject an error.
func Hit(name string) error {
	p := points()[name]
	if p == nil || p.hits.Add(1) < p.from {
		return nil
	}
	fmt.Fprintf(os.Stderr, "failpoint %s: %s\n", name, p.action)
	if p.action == "crash" {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
	return fmt.Errorf("failpoint %s: %w", name, syscall.ENOSPC)
}

// Disabled reports whether a test has taken the named safeguard out.
func Disabled(name string) bool {
	p := points()[name]
	return p != nil && p.action == "remove"
}
