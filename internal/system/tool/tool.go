// Package tool runs a tool, such as the C compiler, from a process that may be someone else's program.
package tool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"github.com/artifactd/artifactd/internal/system/fork"
)

// ErrUnable is matched by an error that is this process's own, and no fault of the tool.
var ErrUnable = errors.New("this process cannot run a program")

// Run returns what a tool printed on both its outputs. Once ctx is done, it kills the tool and its children.
func Run(ctx context.Context, name string, args ...string) ([]byte, error) {
	// Not a pipe, whose end would be read only when every forked child of this process had exited.
	output, err := os.CreateTemp("", "artifact-output-")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnable, err)
	}
	defer output.Close()
	if err := os.Remove(output.Name()); err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stdout, cmd.Stderr = output, output
	// In its own group it gets no signal from the terminal. The program decides what those mean.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if err := fork.Delay(cmd.Start); err != nil { // Start reads a pipe to its end
		return nil, err
	}
	failure := cmd.Wait()
	if errors.Is(failure, syscall.ECHILD) {
		return nil, fmt.Errorf("%w: it ignores SIGCHLD or reaps every child, which loses the exit status", ErrUnable)
	}
	if _, err := output.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	printed, err := io.ReadAll(output)
	return printed, errors.Join(failure, err)
}
