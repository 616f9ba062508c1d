package main

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
)

func globalFlags() []cli.Flag {
	const group = "For every command:"
	return []cli.Flag{
		&cli.StringFlag{Category: group, Name: "server", EnvVars: []string{"ARTIFACT_SERVER"}, Usage: "the cluster, as `URL[,URL]`; unset, the embedded store"},
		&cli.StringFlag{Category: group, Name: "token", EnvVars: []string{"ARTIFACT_TOKEN"}, Usage: "the `TOKEN` for a cluster that asks for one"},
		&cli.StringFlag{Category: group, Name: "scope", EnvVars: []string{"ARTIFACT_SCOPE"}, Usage: "as `OWN[,SHARED...]`, write to the first scope and look in each in turn", DefaultText: "the token's, or default"},
		&cli.StringFlag{Category: group, Name: "ca", EnvVars: []string{"ARTIFACT_CA"}, Usage: "the PEM `FILE` of the authority that signs the cluster's certificates", DefaultText: "the system's"},
		&cli.StringFlag{Category: group, Name: "data", EnvVars: []string{"ARTIFACT_DATA"}, Usage: "the embedded store's `DIR`", DefaultText: "under the user's data directory"},
		&cli.StringFlag{Category: group, Name: "cache", EnvVars: []string{"ARTIFACT_CACHE"}, Usage: "the `DIR` of this machine's blob cache", DefaultText: "under the user's cache directory"},
		&cli.StringFlag{Category: group, Name: "cache-size", EnvVars: []string{"ARTIFACT_CACHE_SIZE"}, Usage: "the `SIZE` to which the cache is trimmed", DefaultText: "10GiB"},
		&cli.StringFlag{Category: group, Name: "sign-key", EnvVars: []string{"ARTIFACT_SIGN_KEY"}, Usage: "sign what this worker publishes with the key in `FILE`"},
		&cli.StringFlag{Category: group, Name: "trusted-keys", EnvVars: []string{"ARTIFACT_TRUSTED_KEYS"}, Usage: "miss whatever is not signed by one of `KEY[,KEY]`"},
		&cli.BoolFlag{Category: group, Name: "json", Usage: "print one JSON document", DisableDefaultText: true},
	}
}

// flagsFirst reorders a command line into command, flags and arguments, the only
// order that urfave/cli reads.
func flagsFirst(app *cli.App, args []string) ([]string, error) {
	path, known, choices := args[:1:1], everyFlag(app.Commands), app.Commands
	var flags, positional []string
	for i := 1; i < len(args); i++ {
		arg := args[i]
		command := slices.IndexFunc(choices, func(c *cli.Command) bool { return c.HasName(arg) })
		switch {
		case arg == "--":
			positional, i = append(positional, args[i+1:]...), len(args)
		case len(arg) > 1 && arg[0] == '-':
			flags = append(flags, arg)
			if takesValue(known, strings.TrimLeft(arg, "-")) {
				if i++; i == len(args) {
					return nil, usagef("the flag %s needs a value", arg)
				}
				flags = append(flags, args[i])
			}
			if err := checkNotEmpty(arg, args[i]); err != nil {
				return nil, err
			}
		case arg == "help" && len(path) == 1 && len(positional) == 0:
			flags = append(flags, "--help")
		case command >= 0 && len(positional) == 0:
			path, known, choices = append(path, arg), everyFlag(choices[command:command+1]), choices[command].Subcommands
		case isWrap(path): // the rest is the wrapped command's
			positional, i = args[i:], len(args)
		default:
			positional = append(positional, arg)
		}
	}
	if len(choices) > 0 && len(positional) > 0 {
		flags = nil // the command is misspelt, so report that and not its flags
	} else if slices.Contains(flags, "--help") || slices.Contains(flags, "-h") {
		return append(path, "--help"), nil
	}
	return slices.Concat(path, flags, []string{"--"}, positional), nil
}

// isWrap reports whether a command line, as flagsFirst orders it, is that of wrap.
func isWrap(args []string) bool { return len(args) > 1 && args[1] == wrapName }

// everyFlag lists the flags of commands and their subcommands, since a flag may come before its command.
func everyFlag(commands []*cli.Command) (flags []cli.Flag) {
	for _, c := range commands {
		flags = slices.Concat(flags, c.Flags, everyFlag(c.Subcommands))
	}
	return flags
}

func takesValue(flags []cli.Flag, name string) bool {
	return slices.ContainsFunc(flags, func(f cli.Flag) bool {
		doc, ok := f.(cli.DocGenerationFlag)
		return ok && doc.TakesValue() && slices.Contains(f.Names(), name)
	})
}

// A repeated flag keeps each of its values as typed, spaces and commas included.
type repeated []string

func (r *repeated) Set(value string) error {
	*r = append(*r, value)
	return nil
}

func (r *repeated) String() string { return "" }

func repeatedFlag(name, usage string) cli.Flag {
	return &cli.GenericFlag{Name: name, Usage: usage + "; may be repeated", Value: new(repeated)}
}

// all returns the values of a repeated flag.
func (inv *invocation) all(name string) []string { return *inv.Generic(name).(*repeated) }

// parseDuration is like [time.ParseDuration], but also reads whole days, as in "30d".
func parseDuration(text string) (time.Duration, error) {
	const day = 24 * time.Hour
	count, inDays := strings.CutSuffix(text, "d")
	if !inDays {
		return time.ParseDuration(text)
	}
	days, err := strconv.ParseUint(count, 10, 64)
	return time.Duration(min(days, uint64(math.MaxInt64/day))) * day, err
}

// checkNotEmpty refuses a key or a scope that was typed empty, as by an unset shell variable. urfave/cli
// cannot tell that from an empty variable. value is the last argument that the flag takes up.
func checkNotEmpty(arg, value string) error {
	name, attached, isAttached := strings.Cut(strings.TrimLeft(arg, "-"), "=")
	if isAttached {
		value = attached
	}
	if strings.TrimSpace(value) == "" && (name == "sign-key" || name == "trusted-keys" || name == "scope" || name == "read-scope") {
		return usagef("--%s cannot be empty", name)
	}
	return nil
}
