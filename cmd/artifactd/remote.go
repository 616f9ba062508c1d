package main

import (
	"time"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/internal/daemon/remote"
	"github.com/artifactd/artifactd/internal/format/bytesize"
	"github.com/artifactd/artifactd/internal/format/signing"
)

const (
	maxRemoteCalls  = 1 << 16
	minRemoteMemory = 64 << 20 // a child needs some for itself
	maxRemoteMemory = 1 << 40
)

func remoteFlags() []cli.Flag {
	return []cli.Flag{
		&cli.BoolFlag{Name: "allow-remote", EnvVars: variable("allow-remote"), Usage: "serve run --remote, which runs publishers' native code on this machine"},
		&cli.IntFlag{Name: "remote-workers", Value: 4, EnvVars: variable("remote-workers"), Usage: "work on `N` remote calls at once"},
		&cli.IntFlag{Name: "remote-queue", Value: 64, EnvVars: variable("remote-queue"), Usage: "let `N` more wait, and refuse the rest"},
		&cli.DurationFlag{Name: "remote-deadline", Value: 30 * time.Second, EnvVars: variable("remote-deadline"), Usage: "end a remote call's kernels after `DURATION`"},
		text("remote-memory", "4GiB", "give one remote call, and all idle kernel processes together, up to `SIZE`"),
		text("trusted-keys", "", "in remote calls, miss whatever is not signed by one of `KEY[,KEY]`"),
		text("sign-key", "", "sign what remote calls compile with the key in `FILE`"),
	}
}

// configureRemote returns nil unless remote execution is allowed.
func configureRemote(c *cli.Context) (*remote.Config, error) {
	memory, err := bytesize.Parse(c.String("remote-memory"))
	config := &remote.Config{Workers: c.Int("remote-workers"), Queue: c.Int("remote-queue"), Deadline: c.Duration("remote-deadline"), Memory: int64(memory)}
	var errKeys error
	config.Keys, errKeys = signing.ReadKeys(c.String("sign-key"), c.String("trusted-keys"))
	switch {
	case errKeys != nil:
		return nil, usage("%v", errKeys)
	case c.IsSet("trusted-keys") && !config.Keys.Checks():
		return nil, usage("--trusted-keys cannot be empty")
	case err != nil || memory < minRemoteMemory || memory > maxRemoteMemory:
		return nil, usage("--remote-memory %q is not a size from 64MiB to 1TiB", c.String("remote-memory"))
	case config.Workers < 1 || config.Queue < 0 || max(config.Workers, config.Queue) > maxRemoteCalls:
		return nil, usage("--remote-workers is 1 to %d, and --remote-queue 0 to %[1]d", maxRemoteCalls)
	case config.Deadline <= 0:
		return nil, usage("--remote-deadline must be positive")
	case !c.Bool("allow-remote"):
		return nil, nil
	}
	return config, nil
}
