package main

import (
	"archive/zip"
	"errors"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/npy"
	"github.com/artifactd/artifactd/internal/testing/onnxtest"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"artifactctl": main}) }

// TestScripts runs testdata/*.txtar, each on its own embedded store and cache.
// $DIGITS is the example's folder.
func TestScripts(t *testing.T) {
	digits, err := filepath.Abs("../../examples/digits")
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("DIGITS", digits)
			env.Setenv("CC", os.Getenv("CC"))
			env.Setenv("ARTIFACT_DATA", filepath.Join(env.WorkDir, "data"))
			env.Setenv("ARTIFACT_CACHE", filepath.Join(env.WorkDir, "cache"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits":   exitsCommand,
			"model":   modelCommand,
			"tensor":  tensorCommand,
			"npz":     npzCommand,
			"damage":  damageCommand,
			"publish": publishCommand,
			"hit":     hitCommand,
			"keep":    keepCommand,
		},
	})
}

// exits STATUS COMMAND ARG... runs a command that must end with that status.
func exitsCommand(ts *testscript.TestScript, _ bool, args []string) {
	err, status := ts.Exec(args[1], args[2:]...), 0
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

// keep NAME sets a variable to the last command's output.
func keepCommand(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
}

func floats(shape []int64, values ...float32) artifact.Tensor {
	return artifact.NewTensor(artifact.Float32, shape, values)
}

// model FILE KIND [ARG] writes a model whose first input is x, float32[batch x seq].
func modelCommand(ts *testscript.TestScript, _ bool, args []string) {
	m := onnxtest.New()
	y := m.Input("x", artifact.Float32, "batch", "seq")
	switch args[1] {
	case "times": // ARG
		factor, err := strconv.ParseFloat(args[2], 32)
		ts.Check(err)
		y = m.Op("Mul", y, m.Const(floats(nil, float32(factor))))
	case "minus": // a second input, named ARG
		y = m.Op("Sub", y, m.Input(args[2], artifact.Float32, "batch", "seq"))
	case "external": // times the float at the start of the file ARG
		y = m.Op("Mul", y, m.External(floats([]int64{1}, 0), args[2], 0))
	case "ops": // the operators ARG, one after another
		for op := range strings.SplitSeq(args[2], ",") {
			y = m.Op(op, y)
		}
	case "default": // plus the input ARG, which is 10 unless it is given
		y = m.Op("Add", y, m.Default(args[2], floats([]int64{1}, 10)))
	case "summed": // over the axis in the input ARG
		y = m.Op("ReduceSum", y, m.Input(args[2], artifact.Int64, 1))
	case "joined": // with a second input, named ARG, along seq
		y = m.Op("Concat", y, m.Input(args[2], artifact.Float32, "batch", "seq"), onnxtest.Attrs{"axis": 1})
	case "selected": // plus its elements that are not zero
		y = m.Op("Add", y, m.Op("Compress", y, m.Op("Cast", m.Op("Reshape", y, m.Ints(-1)), onnxtest.Attrs{"to": onnxtest.Code(artifact.Bool)})))
	case "hostile":
		m.Input("\x1b[2J\n", artifact.Float32, "\x1b[31m")
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), m.Output(y, artifact.Float32).Bytes(), 0o600))
}

// tensor FILE SHAPE [DTYPE] writes 1, 2, 3, ... as .npy, .pb or, for any other name, raw.
func tensorCommand(ts *testscript.TestScript, _ bool, args []string) {
	var shape []int64
	count := int64(1)
	for text := range strings.SplitSeq(args[1], "x") {
		size, err := strconv.ParseInt(text, 10, 64)
		ts.Check(err)
		shape, count = append(shape, size), count*size
	}
	bits := make([]uint32, count)
	for i := range bits {
		bits[i] = math.Float32bits(float32(i + 1))
	}
	t := artifact.NewTensor(artifact.Float32, shape, bits)
	if len(args) > 2 {
		ts.Check(t.DType.UnmarshalText([]byte(args[2])))
	}
	f, err := os.Create(ts.MkAbs(args[0]))
	ts.Check(err)
	defer f.Close()
	switch filepath.Ext(args[0]) {
	case ".npy":
		err = npy.Encode(f, t)
	case ".pb":
		_, err = f.Write(onnxtest.Tensor("t", t))
	default:
		_, err = f.Write(t.Data)
	}
	ts.Check(err)
}

// npz FILE KEY=FILE... writes an archive of .npy files.
func npzCommand(ts *testscript.TestScript, _ bool, args []string) {
	f, err := os.Create(ts.MkAbs(args[0]))
	ts.Check(err)
	archive := zip.NewWriter(f)
	for _, arg := range args[1:] {
		key, path, _ := strings.Cut(arg, "=")
		member, err := archive.Create(key + ".npy")
		ts.Check(err)
		_, err = member.Write([]byte(ts.ReadFile(path)))
		ts.Check(err)
	}
	ts.Check(errors.Join(archive.Close(), f.Close()))
}

// damage flip|halve GLOB changes, in place, the middle byte or the length of each file.
func damageCommand(ts *testscript.TestScript, _ bool, args []string) {
	paths, _ := filepath.Glob(ts.MkAbs(args[1]))
	if len(paths) == 0 {
		ts.Fatalf("no file matches %s", args[1])
	}
	for _, path := range paths {
		data := []byte(ts.ReadFile(path))
		if args[0] == "halve" {
			data = data[:len(data)/2]
		} else if len(data) > 0 {
			data[len(data)/2] ^= 0x40
		}
		ts.Check(os.WriteFile(path, data, 0o600))
	}
}
