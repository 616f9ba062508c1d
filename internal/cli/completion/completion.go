// Package completion writes shell completion scripts from a program's own commands and flags.
package completion

import (
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

// Command returns the "completion" command. usage makes the error for a wrong command line.
func Command(usage func(format string, args ...any) error) *cli.Command {
	return &cli.Command{
		Name: "completion", Usage: "print a completion script for bash, zsh or fish", ArgsUsage: "SHELL",
		Action: func(c *cli.Context) (err error) {
			var script string
			switch strings.Join(c.Args().Slice(), " ") {
			case "bash":
				script = bash(c.App)
			case "zsh":
				script = "autoload -U +X bashcompinit && bashcompinit\n" + bash(c.App)
			case "fish":
				script, err = c.App.ToFishCompletion()
			default:
				err = usage("completion takes one of bash, zsh and fish")
			}
			if err == nil {
				_, err = io.WriteString(c.App.Writer, script)
			}
			return err
		},
	}
}

// With no match, the shell completes file names.
const bashScript = `_%[1]s() {
  local at= word commands switches options current=${COMP_WORDS[COMP_CWORD]}
  for word in "${COMP_WORDS[@]:1:$((COMP_CWORD - 1))}"; do
    case $at/$word in %[2]s) at=$at/$word ;; esac
  done
  case $at in
%[3]s  esac
  COMPREPLY=()
  if [[ " $options " == *" ${COMP_WORDS[COMP_CWORD-1]} "* ]]; then
    return
  elif [[ $current == -* ]]; then
    COMPREPLY=($(compgen -W "$switches $options" -- "$current"))
  else
    COMPREPLY=($(compgen -W "$commands" -- "$current"))
  fi
}
complete -o default -F _%[1]s %[1]s
`

func bash(app *cli.App) string {
	var paths []string
	var cases strings.Builder
	var describe func(path string, commands []*cli.Command, flags []cli.Flag)
	describe = func(path string, commands []*cli.Command, flags []cli.Flag) {
		var names, switches, options []string
		for _, command := range commands {
			names, paths = append(names, command.Name), append(paths, path+"/"+command.Name)
			describe(path+"/"+command.Name, command.VisibleCommands(), command.VisibleFlags())
		}
		for _, flag := range flags {
			if described, ok := flag.(cli.DocGenerationFlag); ok && described.TakesValue() {
				options = append(options, "--"+flag.Names()[0])
			} else {
				switches = append(switches, "--"+flag.Names()[0])
			}
		}
		fmt.Fprintf(&cases, "    %q) commands=%q switches=%q options=%q ;;\n",
			path, strings.Join(names, " "), strings.Join(switches, " "), strings.Join(options, " "))
	}
	describe("", app.VisibleCommands(), app.VisibleFlags())
	return fmt.Sprintf(bashScript, app.Name, strings.Join(paths, "|"), cases.String())
}
