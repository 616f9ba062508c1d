package main

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/internal/format/textfile"
)

func configFlag() cli.Flag {
	return text("config", "", "take flags that are not otherwise given from the TOML `FILE`")
}

// applyConfig sets each flag that has a key in the --config file, unless the
// command line or a variable has set it.
func applyConfig(c *cli.Context) error {
	given := slices.IndexFunc(c.Lineage(), func(level *cli.Context) bool { return level.Command != nil && level.String("config") != "" })
	if given < 0 {
		return nil
	}
	path := c.Lineage()[given].String("config")
	settings, err := readConfig(path)
	if err != nil {
		return usage("--config: %v", err)
	}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if err := applySetting(c, key, settings[key]); err != nil {
			return usage("%s: %v", path, err)
		}
	}
	return nil
}

func readConfig(path string) (settings map[string]any, _ error) {
	content, err := textfile.ReadFile(path)
	if err != nil {
		return nil, err
	}
	err = toml.Unmarshal(content, &settings)
	if parseErr, ok := errors.AsType[toml.ParseError](err); ok {
		if strings.Contains(strings.ToLower(string(content)), "token") { // the parser's message could quote the secret
			parseErr.Message = "it is not TOML; text needs quotes"
		}
		return nil, fmt.Errorf("%s, line %d: %s", path, parseErr.Position.Line, parseErr.Message)
	}
	return settings, err
}

func applySetting(c *cli.Context, key string, value any) error {
	settable := slices.DeleteFunc(slices.Clone(c.App.Flags), func(f cli.Flag) bool {
		return slices.Contains([]string{"config", "help", "version"}, f.Names()[0])
	})
	i := slices.IndexFunc(settable, func(f cli.Flag) bool { return f.Names()[0] == key })
	if i < 0 {
		return fmt.Errorf("the key %.60q is unknown; the nearest is %q", key, strings.TrimLeft(cli.SuggestFlag(settable, key, true), "-"))
	}
	args, expected := argumentsFor(settable[i], value)
	if expected != "" {
		return fmt.Errorf("%s must be %s", key, expected)
	}
	if slices.ContainsFunc(c.Lineage(), func(level *cli.Context) bool { return level.Command != nil && level.IsSet(key) }) {
		return nil
	}
	for _, arg := range args {
		if c.Set(key, arg) != nil {
			return fmt.Errorf("%s cannot be %.60q", key, arg)
		}
	}
	return nil
}

// argumentsFor converts a TOML value to command-line arguments. If its type is wrong, it describes the expected one.
func argumentsFor(flag cli.Flag, value any) (args []string, expected string) {
	_, isText := value.(string)
	_, isNumber := value.(int64)
	_, isBool := value.(bool)
	fits, expected := isText || isNumber, "text in quotes"
	switch flag.(type) {
	case *cli.BoolFlag:
		fits, expected = isBool, "true or false"
	case *cli.IntFlag, *cli.Int64Flag:
		fits, expected = isNumber, "a whole number"
	case *cli.StringSliceFlag:
		fits, expected = isText, "a list of texts in quotes"
		if list, isList := value.([]any); isList {
			for _, item := range list {
				arg, ok := item.(string)
				if !ok {
					return nil, expected
				}
				args = append(args, arg)
			}
			return args, ""
		}
	}
	if !fits {
		return nil, expected
	}
	return []string{fmt.Sprint(value)}, ""
}

func newLogger(format string, level slog.Level) (*slog.Logger, error) {
	options := &slog.HandlerOptions{Level: level}
	switch format {
	case "text":
		return slog.New(slog.NewTextHandler(os.Stderr, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(os.Stderr, options)), nil
	}
	return nil, usage("--log-format %q is not text or json", format)
}
