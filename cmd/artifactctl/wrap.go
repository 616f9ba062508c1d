package main

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/internal/cli/gocache"
	"github.com/artifactd/artifactd/internal/cli/terminal"
	"github.com/artifactd/artifactd/internal/cli/wrap"
	"github.com/artifactd/artifactd/internal/format/bytesize"
	"github.com/artifactd/artifactd/internal/format/signing"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/worker/cache"
	"github.com/artifactd/artifactd/internal/worker/folders"
)

const (
	wrapName    = "wrap"
	defaultWait = 5 * time.Minute
	maxName     = 255
)

func wrapCommand() *cli.Command {
	return &cli.Command{
		Name:      wrapName,
		Usage:     "run a command with its compilers pointed at the store",
		ArgsUsage: "-- COMMAND [ARG...]",
		Description: "Shares what PyTorch, JAX, Triton, ccache, sccache and Go compile, and the cache folders of vLLM, SGLang,\n" +
			"FlashInfer and DeepGEMM. COMMAND needs nothing installed. Its streams, signals and exit status pass through.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "precompile", Usage: "let torch.compile skip tracing too", DisableDefaultText: true},
			repeatedFlag("share", "as `NAME=DIR`, fill DIR from the store first, and publish what COMMAND adds to it"),
			&cli.StringFlag{Name: "job", EnvVars: []string{"ARTIFACT_JOB"}, Usage: "list the job's entries under `NAME`", DefaultText: "its script"},
			&cli.BoolFlag{Name: "allow-stale", Usage: "while the cluster is unreachable, use what this machine last saw", DisableDefaultText: true},
			repeatedFlag("depends", "a `NAME` whose invalidation drops the job's entries"),
			&cli.StringFlag{Name: "wait", EnvVars: []string{"ARTIFACT_WAIT"}, Usage: "the `DURATION` to wait for another worker's compile; 0 never waits", DefaultText: "5m"},
		},
		Action: func(c *cli.Context) error {
			if c.NArg() == 0 {
				return usagef("usage: %s [flags] %s; see %[1]s --help", c.Command.HelpName, c.Command.ArgsUsage)
			}
			return wrapJob(&invocation{c, c.Context, terminal.NewPrinter(c.App.ErrWriter)})
		},
	}
}

func wrapJob(inv *invocation) error {
	config := wrap.Config{Command: inv.Args().Slice(), Stderr: inv.App.ErrWriter, JSON: inv.Bool("json"), WithSession: inv.withSession}
	// A bad variable must not fail the job, but a bad flag is the user's to fix.
	typedStore := inv.typed("server") || inv.typed("cache-size")
	// So is a bad variable if the job would then use, and write to, the local files of other scopes or trusted keys.
	// Opening contacts no cluster, so it never fails because one is down.
	mustOpen := len(inv.servers()) > 0 && inv.needsOwnFiles()
	config.IsFatal = func(err error) bool { return mustOpen || typedStore && errors.As(err, new(usageError)) }
	var err error
	if config.Shares, err = parseShares(inv.all("share")); err != nil {
		return err
	}
	// Unlike other bad variables, these stop the job, which would otherwise run unchecked or publish unsigned.
	if _, err := signing.ReadKeys(inv.String("sign-key"), inv.String("trusted-keys")); err != nil {
		return err
	}
	if err := inv.checkScope(); err != nil { // the job would use the local caches of other scopes
		return err
	}
	if err := inv.exportFlags(); err != nil {
		return err
	}
	// From here on the variables hold the flags too.
	config.Cache = cmp.Or(os.Getenv("ARTIFACT_CACHE"), cache.DefaultDir())
	config.Job = cmp.Or(os.Getenv("ARTIFACT_JOB"), filepath.Base(config.Command[0]))
	config.Wait, _ = parseWait(os.Getenv("ARTIFACT_WAIT"))
	for name := range strings.SplitSeq(os.Getenv("ARTIFACT_DEPENDS"), ",") {
		if name = strings.TrimSpace(name); name != "" {
			config.Depends = append(config.Depends, name)
		}
	}

	exit, err := wrap.Run(config)
	if err != nil && exit.Status == 0 {
		return err
	} else if err != nil {
		inv.printer.Say("artifactctl: %v", err)
	}
	exit.Now()
	return nil
}

// needsOwnFiles reports whether the job has trusted keys, or is meant for any scope but the default one.
func (inv *invocation) needsOwnFiles() bool {
	scopes, _ := storeapi.ParseScopes(inv.String("scope")) // checkScope refuses a bad list
	return !scopes.IsDefault() || strings.TrimSpace(inv.String("trusted-keys")) != "" ||
		strings.Contains(inv.String("token"), storeapi.ScopedSecretPrefix) || strings.Contains(inv.String("server"), storeapi.ScopesPrefix)
}

// wrappedGoCacheCommand is the GOCACHEPROG that wrap sets. Unlike gocacheprog, it opens no store, so none can fail it.
func wrappedGoCacheCommand() *cli.Command {
	return &cli.Command{Name: wrap.GoCacheCommand, Hidden: true, Action: action(0, func(inv *invocation) error {
		goCache := os.Getenv("GOCACHE") // which the go command always sets
		dir := cmp.Or(inv.String("cache"), cache.DefaultDir(), goCache)
		limit, _ := bytesize.Parse(inv.String("cache-size")) // the default will do
		return gocache.Serve(inv.ctx, inv.App.Reader, inv.App.Writer, gocache.Config{
			Dir: filepath.Join(dir, "gocacheprog"), Limit: int64(limit), GoCache: goCache,
			Key: wrap.OutputKey(), Cluster: wrap.Objects(), Namespace: "go", Log: inv.printer.Logger(),
		})
	})}
}

// variableOf names the variable that stands in for a flag.
func variableOf(flag string) string {
	return "ARTIFACT_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// typed reports whether the command line gives a flag another value than its variable does.
func (inv *invocation) typed(flag string) bool {
	return inv.String(flag) != os.Getenv(variableOf(flag))
}

// exportFlags checks the flags and sets their variables, which is how they reach the job's processes.
func (inv *invocation) exportFlags() error {
	values := map[string]string{}
	for _, flag := range []string{"server", "token", "scope", "ca", "data", "cache", "cache-size", "sign-key", "trusted-keys", "job", "wait"} {
		if inv.typed(flag) {
			values[flag] = inv.String(flag)
		}
	}
	for _, flag := range []string{"ca", "data", "cache", "sign-key"} {
		if values[flag] != "" {
			values[flag] = absolute(values[flag]) // the job may change its directory
		}
	}
	for _, flag := range []string{"precompile", "allow-stale"} {
		if inv.IsSet(flag) {
			values[flag] = map[bool]string{false: "0", true: "1"}[inv.Bool(flag)]
		}
	}
	if text := inv.String("wait"); text != "" || inv.typed("wait") {
		wait, ok := parseWait(text)
		if !ok && inv.typed("wait") {
			return usagef("--wait is a duration such as 90s or 10m, not %q", text)
		}
		values["wait"] = strconv.FormatFloat(wait.Seconds(), 'f', -1, 64)
	}
	if name := values["job"]; name != "" && !isPlainName(name) {
		return usagef("--job is up to %d bytes of plain text, not %q", maxName, name)
	}
	if script := scriptOf(inv.Args().Slice()); inv.String("job") == "" && isPlainName(script) {
		values["job"] = script
	}
	for _, name := range inv.all("depends") {
		if !isPlainName(name) || strings.Contains(name, ",") || name != strings.TrimSpace(name) {
			return usagef("--depends is 1 to %d bytes of plain text with no comma, not %q", maxName, name)
		}
		values["depends"] = strings.Join(inv.all("depends"), ",")
	}
	for flag, value := range values {
		if err := os.Setenv(variableOf(flag), value); err != nil {
			return err
		}
	}
	return nil
}

func isPlainName(name string) bool {
	return name != "" && len(name) <= maxName && !strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) })
}

// scriptOf returns the Python script or module that a command runs, or "".
// It names the job for all its processes, where each would otherwise take its own name.
func scriptOf(command []string) string {
	for i, arg := range command {
		if arg == "-c" {
			break
		}
		if strings.HasSuffix(arg, ".py") && !strings.HasPrefix(arg, "-") {
			return filepath.Base(arg)
		}
		if i > 0 && command[i-1] == "-m" && strings.HasPrefix(filepath.Base(command[0]), "python") && arg != "torch.distributed.run" {
			return arg
		}
	}
	return ""
}

// parseWait reads a duration, or a number of seconds. For anything else it returns the default.
func parseWait(text string) (_ time.Duration, ok bool) {
	wait, err := parseDuration(text)
	if err != nil {
		wait, err = time.ParseDuration(text + "s")
	}
	if err != nil || wait < 0 {
		return defaultWait, false
	}
	return wait, true
}

func parseShares(values []string) (shares []folders.Folder, err error) {
	for _, value := range values {
		name, dir, _ := strings.Cut(value, "=")
		if dir == "" {
			return nil, usagef("--share is NAME=DIR, not %q", value)
		}
		if err := folders.CheckName(name); err != nil {
			return nil, usagef("--share NAME=DIR: %v", err)
		}
		if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(dir, "~/") { // most shells leave it after "="
			dir = home + dir[1:]
		}
		share := folders.Folder{Name: name, Dir: absolute(dir)}
		if slices.ContainsFunc(shares, func(other folders.Folder) bool { return other.Name == name || other.Dir == share.Dir }) {
			return nil, usagef("--share %s repeats a name or a folder", value)
		}
		shares = append(shares, share)
	}
	return shares, nil
}

func absolute(path string) string {
	full, _ := filepath.Abs(path) // "" if the working directory is gone
	return cmp.Or(full, path)
}
