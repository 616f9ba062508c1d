package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/compiler"
	"github.com/artifactd/artifactd/internal/format/shape"
	"github.com/artifactd/artifactd/internal/format/storedplan"
	"github.com/artifactd/artifactd/planner"
)

func planModels(args []string) error {
	if len(args) == 0 {
		return nil
	}
	kernels, err := os.MkdirTemp("", "planner-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(kernels)
	fmt.Println("| Model | Level | Buffers | Arena | Arena / lower bound | Bytes copied | Placement, CPU ms |\n| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
	for _, arg := range args {
		if err := planModel(arg, kernels); err != nil {
			return fmt.Errorf("%s: %w", arg, err)
		}
	}
	fmt.Println()
	return nil
}

func planModel(arg, kernels string) (err error) {
	var sh shape.Shape
	path, text, found := strings.Cut(arg, "@")
	if found {
		if sh, err = shape.Parse(text); err != nil {
			return err
		}
	}
	model, err := compiler.Open(path)
	if err != nil {
		return err
	}
	defer model.Close()
	variant, err := sh.Variant(model.Code().Inputs)
	if err != nil {
		return err
	}
	for _, level := range []int{0, 2} {
		var trace strings.Builder
		build, err := model.Compile(context.Background(), variant, compiler.Options{OptLevel: level, CacheDir: kernels, Trace: &trace})
		if err != nil {
			return err
		}
		copied := regexp.MustCompile(`(\d+) bytes copied`).FindStringSubmatch(trace.String())
		if copied == nil {
			return errors.New("the compiler's trace does not say how many bytes are copied")
		}
		var program artifact.Program
		if err := json.Unmarshal(build.Blobs[build.Entry.Program.Digest], &program); err != nil {
			return err
		}
		var symbols []int64
		for _, s := range program.Symbols {
			symbols = append(symbols, variant.Inputs[s.Input].Shape[s.Axis])
		}
		stored, err := storedplan.Resolve(context.Background(), &program, symbols)
		if err != nil {
			return err
		}
		t, err := try(stored.Problem, planner.Options{})
		if err != nil {
			return err
		}
		fmt.Printf("| %s | %d | %d | %d | %.4f | %s | %.2f |\n", arg, level, len(stored.Buffers),
			stored.Peak, ratio(stored.Peak, stored.LowerBound), copied[1], t.cpu.Seconds()*1000)
	}
	return nil
}
