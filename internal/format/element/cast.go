package element

import (
	"fmt"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/system/memory"
)

// A LossError names the first element that a dtype cannot hold.
type LossError struct {
	Index int // in row-major order
	Value string
	DType artifact.DType
}

func (e *LossError) Error() string {
	return fmt.Sprintf("element %d is %.40s, which %v cannot hold", e.Index, e.Value, e.DType)
}

// Cast returns t with another dtype. If an element would change, the error is a
// [*LossError], unless lossy allows what [Set] does.
func Cast(t artifact.Tensor, dtype artifact.DType, lossy bool) (artifact.Tensor, error) {
	if t.DType == dtype {
		return t, nil
	}
	cast := artifact.Tensor{DType: dtype, Shape: t.Shape}
	size, err := cast.ByteSize()
	if err == nil {
		cast.Data, err = memory.Allocate(size)
	}
	if err != nil {
		return artifact.Tensor{}, err
	}
	for i := range len(t.Data) / t.DType.Size() {
		v := Get(t, i)
		Set(cast, i, v)
		if !lossy && !Get(cast, i).Equal(v) {
			return artifact.Tensor{}, &LossError{i, v.String(), dtype}
		}
	}
	return cast, nil
}
