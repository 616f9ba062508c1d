// Package oip is the request and the response of an inference in the Open Inference Protocol
// (KServe v2): JSON, and then the bytes of any tensors that use its binary extension.
package oip

import (
	"fmt"
	"slices"

	"github.com/artifactd/artifactd/artifact"
)

// LengthHeader is the HTTP header that gives the length of the JSON, in a body with binary tensors.
const LengthHeader = "Inference-Header-Content-Length"

var datatypes = [...]string{
	artifact.Bool: "BOOL",
	artifact.Int8: "INT8", artifact.Int16: "INT16", artifact.Int32: "INT32", artifact.Int64: "INT64",
	artifact.Uint8: "UINT8", artifact.Uint16: "UINT16", artifact.Uint32: "UINT32", artifact.Uint64: "UINT64",
	artifact.Float16: "FP16", artifact.BFloat16: "BF16", artifact.Float32: "FP32", artifact.Float64: "FP64",
}

func dtypeOf(datatype string) (artifact.DType, error) {
	i := slices.Index(datatypes[:], datatype)
	if i <= 0 {
		return 0, fmt.Errorf("the datatype %.40q is not one of %v", datatype, datatypes[1:])
	}
	return artifact.DType(i), nil
}

// Metadata describes a tensor.
type Metadata struct {
	Name     string  `json:"name"`
	Datatype string  `json:"datatype"`
	Shape    []int64 `json:"shape"`
}

// Describe returns the metadata of a code's inputs or outputs. An open axis is -1.
// The protocol has no form for an open rank, so that is given as one open axis.
func Describe(params []artifact.Param) []Metadata {
	list := make([]Metadata, len(params))
	for i, param := range params {
		list[i] = Metadata{param.Name, datatypes[param.DType], []int64{}}
		if param.Axes == nil {
			list[i].Shape = []int64{-1}
		}
		for _, axis := range param.Axes {
			list[i].Shape = append(list[i].Shape, axis.Size)
		}
	}
	return list
}
