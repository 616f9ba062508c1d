package session

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/bytesize"
	"github.com/artifactd/artifactd/internal/workspace"
)

const maxThreads = 1024 // the runtime would silently lower a larger number

// Options say how to open a session. docs/reference/c.md describes each.
type Options struct {
	Workspace      workspace.Options
	Threads        int
	RunOnly        bool
	AllowStale     bool
	Revision       artifact.Revision
	RecompileLimit int
	Seed           *uint64 // if nil, each process draws its own
	Quiet          bool
}

// An option is a key of [ParseOptions].
type option struct {
	variable string // that gives its default, as for artifactctl
	set      func(o *Options, text string) error
}

var options = map[string]option{
	"server": {"ARTIFACT_SERVER", func(o *Options, text string) error {
		o.Workspace.Servers = workspace.SplitServers(text)
		return nil
	}},
	"token": {"ARTIFACT_TOKEN", func(o *Options, text string) error {
		o.Workspace.Token = text
		return nil
	}},
	"trusted_keys": {"ARTIFACT_TRUSTED_KEYS", func(o *Options, text string) error {
		o.Workspace.TrustedKeys = text
		return nil
	}},
	"sign_key": {"ARTIFACT_SIGN_KEY", func(o *Options, text string) error { return setPath(&o.Workspace.SignKey, text) }},
	"scope": {"ARTIFACT_SCOPE", func(o *Options, text string) error {
		o.Workspace.Scope = text // opening the workspace checks it
		return nil
	}},
	"ca":              {"ARTIFACT_CA", func(o *Options, text string) error { return setPath(&o.Workspace.CA, text) }},
	"data":            {"ARTIFACT_DATA", func(o *Options, text string) error { return setPath(&o.Workspace.Data, text) }},
	"cache":           {"ARTIFACT_CACHE", func(o *Options, text string) error { return setPath(&o.Workspace.Cache, text) }},
	"cache_size":      {"ARTIFACT_CACHE_SIZE", func(o *Options, text string) error { return setSize(&o.Workspace.CacheSize, text) }},
	"threads":         {"", func(o *Options, text string) error { return setNumber(&o.Threads, text, 0, maxThreads) }},
	"revision":        {"", func(o *Options, text string) error { return setNumber(&o.Revision, text, 1, math.MaxInt64) }},
	"recompile_limit": {"", func(o *Options, text string) error { return setNumber(&o.RecompileLimit, text, 1, math.MaxInt32) }},
	"seed": {"", func(o *Options, text string) error {
		o.Seed = new(uint64)
		return setNumber(o.Seed, text, 0, math.MaxUint64)
	}},
	"run_only":    {"", func(o *Options, text string) error { return setBool(&o.RunOnly, text) }},
	"allow_stale": {"", func(o *Options, text string) error { return setBool(&o.AllowStale, text) }},
	"quiet":       {"", func(o *Options, text string) error { return setBool(&o.Quiet, text) }},
}

// ParseOptions reads options by their keys. One that is absent comes from its variable, if it has one.
func ParseOptions(given map[string]string) (Options, error) {
	var o Options
	keys := slices.Sorted(maps.Keys(options))
	for key := range given {
		if !slices.Contains(keys, key) {
			return o, invalid("there is no option %q; the options are %s", key, strings.Join(keys, ", "))
		}
	}
	for _, key := range keys {
		text, isGiven := given[key]
		name := key
		if !isGiven {
			name = options[key].variable
			text = os.Getenv(name)
		}
		// A variable that the caller forgot to set must not turn the check off, or choose another scope.
		if isGiven && strings.TrimSpace(text) == "" && (key == "trusted_keys" || key == "scope") {
			return o, invalid("%s cannot be empty", key)
		}
		if text == "" {
			continue
		}
		if err := options[key].set(&o, text); err != nil {
			return o, invalid("%s %v, not %q", name, err, text)
		}
	}
	return o, nil
}

func invalid(format string, args ...any) error {
	return artifact.Refuse(artifact.Invalid, format, args...)
}

func setNumber[T ~int | ~uint64](to *T, text string, least, most uint64) error {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil || n < least || n > most {
		return fmt.Errorf("is a whole number from %d to %d", least, most)
	}
	*to = T(n)
	return nil
}

func setBool(to *bool, text string) (err error) {
	if *to, err = strconv.ParseBool(text); err != nil {
		return errors.New("is true or false")
	}
	return nil
}

func setSize(to *int64, text string) error {
	size, err := bytesize.Parse(text)
	if err != nil || size == 0 || size > math.MaxInt64 {
		return errors.New("is a size such as 20GiB")
	}
	*to = int64(size)
	return nil
}

// setPath makes a path absolute, since the process may change its directory. Unlike
// [filepath.Abs] it does not clean it: after a symbolic link, ".." leads elsewhere than it seems to.
func setPath(to *string, path string) error {
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return fmt.Errorf("must be an absolute path (%w)", err)
		}
		path = dir + string(filepath.Separator) + path
	}
	*to = path
	return nil
}
