//go:build failpoints

package failpoint

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

type point struct {
	action  string
	from    int64
	hits    atomic.Int64
	resumed context.Context // of a pause
}

// points reads ARTIFACTD_FAILPOINTS: NAME=ACTION[@N],... An action is crash, full,
// remove or pause, and applies from the Nth hit on. A pause lasts until the first SIGUSR1.
var points = sync.OnceValue(func() map[string]*point {
	table := map[string]*point{}
	for spec := range strings.SplitSeq(os.Getenv("ARTIFACTD_FAILPOINTS"), ",") {
		name, action, _ := strings.Cut(spec, "=")
		action, count, _ := strings.Cut(action, "@")
		from, _ := strconv.ParseInt(count, 10, 64)
		table[name] = &point{action: action, from: from}
		if action == "pause" {
			table[name].resumed, _ = signal.NotifyContext(context.Background(), syscall.SIGUSR1)
		}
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
	if p.action == "pause" {
		<-p.resumed.Done()
		return nil
	}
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
