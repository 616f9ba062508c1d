package oip

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/jsontensor"
	"github.com/artifactd/artifactd/internal/system/memory"
)

// A Request is the JSON of an inference request. Parameters that it does not list are ignored.
type Request struct {
	ID         string `json:"id"`
	Parameters struct {
		BinaryOutput bool              `json:"binary_data_output"`
		RunOnly      bool              `json:"run_only"`
		Revision     artifact.Revision `json:"revision"`
		Seed         uint64            `json:"seed"`
	} `json:"parameters"`
	Inputs  []Input           `json:"inputs"`
	Outputs []RequestedOutput `json:"outputs"` // with none, all
}

// An Input is one tensor of a request.
type Input struct {
	Name       string            `json:"name"`
	Datatype   string            `json:"datatype"`
	Shape      *jsontensor.Array `json:"shape"`
	Data       *jsontensor.Array `json:"data"`
	Parameters struct {
		BinarySize *int64 `json:"binary_data_size"`
		unsupported
	} `json:"parameters"`
}

// A RequestedOutput names an output that the response must have.
type RequestedOutput struct {
	Name       string `json:"name"`
	Parameters struct {
		Binary *bool `json:"binary_data"`
		unsupported
	} `json:"parameters"`
}

// unsupported holds the parameters of Triton's extensions that would change the response, and so cannot be ignored.
type unsupported struct {
	Classification int64  `json:"classification"`
	SharedMemory   string `json:"shared_memory_region"`
}

func (u unsupported) check() error {
	switch {
	case u.Classification != 0:
		return errors.New("the classification extension is not supported")
	case u.SharedMemory != "":
		return errors.New("the shared memory extensions are not supported")
	}
	return nil
}

// ParseRequest reads the JSON of a request.
func ParseRequest(text []byte) (*Request, error) {
	const dataDepth = 3 // the request, its inputs, and one of them
	r := new(Request)
	if err := jsontensor.Unmarshal(text, dataDepth, r); err != nil {
		return nil, err
	}
	if r.Inputs == nil {
		return nil, errors.New(`it has no list of "inputs"`)
	}
	for _, output := range r.Outputs {
		if err := output.Parameters.check(); err != nil {
			return nil, fmt.Errorf("output %.200q: %w", output.Name, err)
		}
	}
	return r, nil
}

// Tensors returns the inputs, in memory from allocate. rest is all that follows the JSON.
// It allocates nothing unless the inputs fit in limit bytes and in the process.
func (r *Request) Tensors(rest io.Reader, limit int64, allocate func(int64) ([]byte, error)) ([]artifact.Tensor, error) {
	tensors, sizes, total := make([]artifact.Tensor, len(r.Inputs)), make([]int64, len(r.Inputs)), int64(0)
	for i, input := range r.Inputs {
		var err error
		tensors[i], sizes[i], err = input.describe()
		if err != nil {
			return nil, fmt.Errorf("input %.200q: %w", input.Name, err)
		}
		if sizes[i] > limit-total {
			return nil, artifact.Refuse(artifact.TooLarge, "with input %.200q, %v, the inputs are over the limit of %d bytes", input.Name, tensors[i], limit)
		}
		total += sizes[i]
	}
	if err := memory.Check(total); err != nil {
		return nil, artifact.Refuse(artifact.TooLarge, "the tensors do not fit: %v", err)
	}
	for i, input := range r.Inputs {
		var err error
		tensors[i].Data, err = allocate(sizes[i])
		if err == nil {
			err = input.fill(tensors[i], rest)
		}
		if err != nil {
			return nil, fmt.Errorf("input %.200q: %w", input.Name, err)
		}
	}
	// Reading to the end also checks the checksum of a compressed body.
	switch _, err := io.ReadFull(rest, make([]byte, 1)); {
	case err == nil:
		return nil, errors.New("the body goes on after its tensors")
	case !errors.Is(err, io.EOF):
		return nil, err
	}
	return tensors, nil
}

// describe returns the input without its data, and the size of that.
func (in *Input) describe() (t artifact.Tensor, size int64, err error) {
	if err := in.Parameters.check(); err != nil {
		return t, 0, err
	}
	t.Shape, err = readShape(in.Shape)
	if err != nil {
		return t, 0, err
	}
	t.DType, err = dtypeOf(in.Datatype)
	if err != nil {
		return t, 0, err
	}
	size, err = t.ByteSize()
	switch binarySize := in.Parameters.BinarySize; {
	case err != nil:
	case (in.Data == nil) == (binarySize == nil):
		err = errors.New("it needs either data or a binary_data_size")
	case in.Data != nil:
		err = checkData(in.Data, t, size/int64(t.DType.Size()))
	case *binarySize != size:
		err = fmt.Errorf("its binary_data_size is %d, but %v has %d bytes", *binarySize, t, size)
	}
	return t, size, err
}

func readShape(list *jsontensor.Array) ([]int64, error) {
	if list == nil {
		return nil, errors.New("it has no shape")
	}
	rank, err := list.Shape()
	if err != nil || len(rank) != 1 || rank[0] > jsontensor.MaxRank {
		return nil, fmt.Errorf("its shape is not a list of up to %d integers", jsontensor.MaxRank)
	}
	shape := make([]int64, rank[0])
	if err := list.Fill(artifact.NewTensor(artifact.Int64, rank, shape), false); err != nil {
		return nil, fmt.Errorf("in its shape, %w", err)
	}
	return shape, nil
}

// checkData accepts one flat list, or lists that are nested as the shape says.
func checkData(data *jsontensor.Array, t artifact.Tensor, elements int64) error {
	nested, err := data.Shape()
	switch {
	case err != nil:
		return err
	case slices.Equal(nested, t.Shape), slices.Equal(nested, []int64{elements}):
		return nil
	case elements == 0 && slices.Contains(nested, 0): // an empty list hides the axes inside it
		return nil
	}
	return fmt.Errorf("its data has the shape %v, but %v needs %d elements, flat or nested in that shape", nested, t, elements)
}

func (in *Input) fill(t artifact.Tensor, rest io.Reader) error {
	if in.Data != nil {
		return in.Data.Fill(t, false)
	}
	n, err := io.ReadFull(rest, t.Data)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the body ends after %d of its %d bytes", n, len(t.Data))
	}
	if t.DType == artifact.Bool { // kernels take only 0 and 1
		for i, b := range t.Data[:n] {
			t.Data[i] = min(b, 1)
		}
	}
	return err
}
