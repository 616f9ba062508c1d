package main

import (
	"log/slog"
	"math"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/internal/daemon/node"
	"github.com/artifactd/artifactd/internal/format/bytesize"
)

const (
	defaultPort    = "7420"
	variablePrefix = "ARTIFACTD_"
	maxHoldTime    = 7 * 24 * time.Hour
)

func variable(flag string) []string {
	return []string{variablePrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))}
}

// dropEmptyVariables unsets our empty environment variables, so that they do not override a default or --config.
func dropEmptyVariables() {
	for _, pair := range os.Environ() {
		if name, value, _ := strings.Cut(pair, "="); value == "" && strings.HasPrefix(name, variablePrefix) {
			_ = os.Unsetenv(name)
		}
	}
}

func text(name, value, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, Value: value, Usage: usage, EnvVars: variable(name)}
}

func dataFlag() cli.Flag {
	return text("data", "", "keep the node's state in `DIR` (default: artifactd/node under the user's data folder)")
}

func flags() []cli.Flag {
	return []cli.Flag{
		configFlag(),
		dataFlag(),
		text("id", "", "the node's `ID` (default: the host's name and the port)"),
		text("listen", "127.0.0.1:"+defaultPort, "serve the API and the other nodes on `HOST:PORT`"),
		text("advertise", "", "the `HOST:PORT` at which others reach this node (default: --listen)"),
		&cli.StringSliceFlag{Name: "join", EnvVars: variable("join"), Usage: "join the cluster of any of these `HOST:PORT[,...]`"},
		&cli.IntFlag{Name: "expect", EnvVars: variable("expect"), DefaultText: "none", Usage: "form a new cluster once `N` nodes of the --join list are up"},
		&cli.BoolFlag{Name: "replica", EnvVars: variable("replica"), Usage: "join as a node that does not vote"},
		text("redis", "", "also speak the Redis protocol on `HOST:PORT`"),
		text("grpc", "", "also serve the cache services of the Remote Execution API on `HOST:PORT`"),
		text("max-size", "", "evict the least recently used objects and jit entries above `SIZE`, such as 50GiB; with --s3, keep this node's data folder within SIZE"),
		&cli.DurationFlag{Name: "hold-outputs", Value: 5 * time.Minute, EnvVars: variable("hold-outputs"), Usage: "after a hit on a Bazel action result, evict none of its outputs for `DURATION`; 0 turns it off"},
		text("min-free", "", "refuse uploads that would leave less than `SIZE` free (default: 5% of the disk, 1GiB at most)"),
		text("log-size", "64MiB", "keep up to `SIZE` of Raft log; a node that is further behind gets a snapshot"),
		&cli.DurationFlag{Name: "scrub-interval", Value: 24 * time.Hour, EnvVars: variable("scrub-interval"), Usage: "check all stored data every `DURATION`; 0 turns it off"},
		text("log-level", "info", "log at `LEVEL` and above: debug, info, warn or error"),
		text("log-format", "text", "write logs in `FORMAT`: text or json"),
	}
}

func configure(c *cli.Context) (config node.Config, err error) {
	if err := applyConfig(c); err != nil {
		return config, err
	}
	config.ID, config.Expect, config.Replica = c.String("id"), c.Int("expect"), c.Bool("replica")
	config.Listen, config.ScrubInterval, config.Output = c.String("listen"), c.Duration("scrub-interval"), os.Stdout
	config.Redis, config.GRPC, config.Eviction.HoldTime = c.String("redis"), c.String("grpc"), c.Duration("hold-outputs")
	config.Dir, err = dataDir(c)
	if err != nil {
		return config, err
	}
	if c.String("advertise") != "" {
		config.Address, err = address("advertise", c.String("advertise"))
		if err != nil {
			return config, err
		}
	}
	for _, given := range c.StringSlice("join") {
		if strings.TrimSpace(given) == "" {
			continue
		}
		peer, err := address("join", given)
		if err != nil {
			return config, err
		}
		config.Join = append(config.Join, peer)
	}
	for name, size := range map[string]*int64{"max-size": &config.Eviction.MaxSize, "min-free": &config.MinFree, "log-size": &config.LogSize} {
		*size, err = sizeFlag(c, name)
		if err != nil {
			return config, err
		}
	}
	if err := configureTier(c, &config); err != nil {
		return config, err
	}
	config.Remote, err = configureRemote(c)
	if err != nil {
		return config, err
	}
	var level slog.Level
	if level.UnmarshalText([]byte(c.String("log-level"))) != nil {
		return config, usage("--log-level %q is not debug, info, warn or error", c.String("log-level"))
	}
	config.Logger, err = newLogger(c.String("log-format"), level)
	if err != nil {
		return config, err
	}
	config.Limits, err = configureLimits(c)
	if err != nil {
		return config, err
	}
	if err := configureAccess(c, &config); err != nil {
		return config, err
	}
	return config, check(&config)
}

// sizeFlag reads a size, which is 0 if the flag is empty.
func sizeFlag(c *cli.Context, name string) (int64, error) {
	bytes, err := bytesize.Parse(c.String(name))
	if c.String(name) != "" && (err != nil || bytes > math.MaxInt64>>8) {
		return 0, usage("--%s %q is not a size such as 512MiB or 2GB", name, c.String(name))
	}
	return int64(bytes), nil
}

func check(config *node.Config) error {
	if _, _, err := net.SplitHostPort(config.Listen); err != nil {
		return usage("--listen %q is not HOST:PORT", config.Listen)
	}
	if _, _, err := net.SplitHostPort(config.Redis); err != nil && config.Redis != "" {
		return usage("--redis %q is not HOST:PORT", config.Redis)
	}
	if _, _, err := net.SplitHostPort(config.GRPC); err != nil && config.GRPC != "" {
		return usage("--grpc %q is not HOST:PORT", config.GRPC)
	}
	switch {
	case config.Expect < 0 || config.ScrubInterval < 0:
		return usage("--expect and --scrub-interval cannot be negative")
	case config.Eviction.HoldTime != 0 && (config.Eviction.HoldTime < time.Second || config.Eviction.HoldTime > maxHoldTime):
		return usage("--hold-outputs is 0, or from 1s to %v", maxHoldTime)
	case config.Expect > len(config.Join)+1:
		return usage("--expect %d needs a --join list that names the other nodes", config.Expect)
	case config.Replica && len(config.Join) == 0:
		return usage("--replica needs --join")
	case config.LogSize < 4<<10:
		return usage("--log-size must be at least 4KiB")
	}
	return nil
}

// address accepts HOST:PORT, a bare host, or the URL that clients use.
func address(flag, given string) (string, error) {
	if strings.Contains(given, "@") { // the error does not quote it, since it may hold a token
		return "", usage("--%s takes the HOST:PORT of a node, with no user or password", flag)
	}
	bare := strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(strings.TrimSpace(given), "http://"), "https://"), "/")
	host, port, err := net.SplitHostPort(bare)
	if err != nil {
		host, port = strings.Trim(bare, "[]"), defaultPort
	}
	ip := net.ParseIP(host)
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || host == "" || ip.IsUnspecified() || ip == nil && strings.ContainsAny(host, ":/ ") {
		return "", usage("--%s %q is not the HOST:PORT of a node", flag, given)
	}
	return net.JoinHostPort(host, port), nil
}

func dataDir(c *cli.Context) (string, error) {
	if c.Args().Present() {
		return "", usage("%q is not a command or a flag", c.Args().First())
	}
	for _, level := range c.Lineage() { // --data may stand before or after a command
		if level.Command != nil && level.String("data") != "" {
			return level.String("data"), nil
		}
	}
	base := os.Getenv("XDG_DATA_HOME")
	if base == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", usage("there is no home folder, so --data is needed")
		}
		base = filepath.Join(home, ".local", "share")
	}
	return filepath.Join(base, "artifactd", "node"), nil
}
