// Package onnx reads ONNX files: the parts of the format that decide what a
// model computes, with tensor data left where it lies in the file's bytes.
package onnx

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/artifactd/artifactd/artifact"
)

// Limits on a file. An item is a node, a value's name, an attribute or one of its
// numbers, a tensor or an axis. It may take two bytes in the file, and a hundred times that in memory.
const (
	MaxNodes = 1_000_000
	maxItems = 1 << 23
	maxDepth = 32 // of graphs inside attributes
)

// A Model is a graph, the operator versions that it means, and its local functions.
type Model struct {
	Opset     int64 // of the default domain
	Graph     *Graph
	Functions []*Function
}

// A Graph is a list of nodes in which every value is made before it is used.
type Graph struct {
	Inputs       []artifact.Param // without those that an initializer supplies
	Outputs      []artifact.Param
	Initializers []*Tensor
	Nodes        []*Node
}

// A Function is an operator that the model defines by a graph.
type Function struct {
	Op       string
	Inputs   []string
	Outputs  []string
	Defaults []*Attribute
	Nodes    []*Node
}

// A Node applies an operator. An empty input or output name is one left out.
type Node struct {
	Name       string
	Op         string // with its domain, as in "com.example.Op", unless that is the default
	Inputs     []string
	Outputs    []string
	Attributes []*Attribute
}

// An Attribute is a node's constant parameter. A single number is a list of one.
type Attribute struct {
	Name    string
	Ref     string // in a function: the caller's attribute that this one stands for
	Ints    []int64
	Floats  []float64
	Strings []string
	Tensor  *Tensor
	Graph   *Graph
}

// A Loader returns the bytes of the external data file at a location.
type Loader func(location string) ([]byte, error)

// Parse reads a model. Its tensors share memory with data and with what load returns.
func Parse(data []byte, load Loader) (*Model, error) {
	m, p := &Model{}, &parser{load: load}
	if len(data) == 0 {
		return nil, errors.New("not an ONNX model: the file is empty")
	}
	// Every writer puts ir_version first.
	if uint64(data[0]) != protowire.EncodeTag(modelIRVersion, protowire.VarintType) {
		return nil, errors.New("not an ONNX model" + guessFormat(data))
	}
	p.fields(data, func(f field) {
		switch f.number {
		case modelGraph:
			m.Graph = p.graph(f.bytes)
		case modelOpsetImport:
			if isDefault(string(p.last(f.bytes, opsetDomain).bytes)) {
				m.Opset = int64(p.last(f.bytes, opsetVersion).value)
			}
		case modelFunctions:
			m.Functions = append(m.Functions, p.function(f.bytes))
		}
	})
	switch {
	case p.err != nil:
		return nil, p.err
	case m.Graph == nil || m.Opset == 0:
		return nil, errors.New("the ONNX file is truncated or incomplete: it lacks a graph or an operator set")
	case len(m.Graph.Outputs) == 0:
		return nil, errors.New("the model has no outputs")
	}
	return m, nil
}

func isDefault(domain string) bool { return domain == "" || domain == "ai.onnx" }

// qualify returns an operator's full name, as in [Node.Op].
func qualify(domain, op, overload string) string {
	if !isDefault(domain) {
		op = domain + "." + op
	}
	if overload != "" {
		op += ":" + overload
	}
	return op
}

func (p *parser) graph(data []byte) *Graph {
	g := &Graph{}
	p.item()
	p.depth++
	if p.depth > 1+maxDepth {
		p.fail(fmt.Errorf("graphs are nested more than %d deep", maxDepth))
	}
	supplied := map[string]bool{}
	p.fields(data, func(f field) {
		switch f.number {
		case graphNode:
			g.Nodes = append(g.Nodes, p.node(f.bytes))
		case graphInitializer:
			t := p.tensor(f.bytes)
			g.Initializers, supplied[t.Name] = append(g.Initializers, t), true
		case graphInput:
			g.Inputs = append(g.Inputs, p.param(f.bytes))
		case graphOutput:
			g.Outputs = append(g.Outputs, p.param(f.bytes))
		case graphSparseInitializer:
			p.fail(errors.New("sparse initializers are not supported"))
		}
	})
	g.Inputs = slices.DeleteFunc(g.Inputs, func(input artifact.Param) bool { return supplied[input.Name] })
	p.depth--
	return g
}

func (p *parser) node(data []byte) *Node {
	n := &Node{}
	p.item()
	if p.nodes == MaxNodes {
		p.fail(fmt.Errorf("the model has more than %d operators", MaxNodes))
	}
	p.nodes++
	var domain, overload string
	p.fields(data, func(f field) {
		switch f.number {
		case nodeInput:
			n.Inputs = append(n.Inputs, p.text(f))
		case nodeOutput:
			n.Outputs = append(n.Outputs, p.text(f))
		case nodeName:
			n.Name = string(f.bytes)
		case nodeOpType:
			n.Op = string(f.bytes)
		case nodeAttribute:
			n.Attributes = append(n.Attributes, p.attribute(f.bytes))
		case nodeDomain:
			domain = string(f.bytes)
		case nodeOverload:
			overload = string(f.bytes)
		}
	})
	n.Op = qualify(domain, n.Op, overload)
	return n
}

func (p *parser) function(data []byte) *Function {
	fn := &Function{}
	p.item()
	var domain, overload string
	p.fields(data, func(f field) {
		switch f.number {
		case functionName:
			fn.Op = string(f.bytes)
		case functionInput:
			fn.Inputs = append(fn.Inputs, p.text(f))
		case functionOutput:
			fn.Outputs = append(fn.Outputs, p.text(f))
		case functionNode:
			fn.Nodes = append(fn.Nodes, p.node(f.bytes))
		case functionDomain:
			domain = string(f.bytes)
		case functionAttributeProto:
			fn.Defaults = append(fn.Defaults, p.attribute(f.bytes))
		case functionOverload:
			overload = string(f.bytes)
		}
	})
	fn.Op = qualify(domain, fn.Op, overload)
	return fn
}

func (p *parser) attribute(data []byte) *Attribute {
	a := &Attribute{}
	p.item()
	var kind uint64
	p.fields(data, func(f field) {
		switch f.number {
		case attributeName:
			a.Name = string(f.bytes)
		case attributeF, attributeFloats:
			p.fixed32s(f, func(bits uint32) {
				p.item()
				a.Floats = append(a.Floats, float64(math.Float32frombits(bits)))
			})
		case attributeI, attributeInts:
			a.Ints = p.ints(a.Ints, f)
		case attributeS, attributeStrings:
			a.Strings = append(a.Strings, p.text(f))
		case attributeT:
			a.Tensor = p.tensor(f.bytes)
		case attributeG:
			a.Graph = p.graph(f.bytes)
		case attributeType:
			kind = f.value
		case attributeRefAttrName:
			a.Ref = string(f.bytes)
		}
	})
	// A proto3 writer leaves a zero out.
	switch {
	case kind == attributeTypeFloat && a.Floats == nil:
		a.Floats = []float64{0}
	case kind == attributeTypeInt && a.Ints == nil:
		a.Ints = []int64{0}
	}
	return a
}

func (p *parser) param(data []byte) artifact.Param {
	p.item()
	param := artifact.Param{Name: string(p.last(data, valueInfoName).bytes)}
	elementType := p.last(data, valueInfoType, typeTensorType, tensorTypeElemType).value
	p.within(data, []int{valueInfoType, typeTensorType, tensorTypeShape}, func(shape field) {
		param.Axes = []artifact.Axis{}
		p.within(shape.bytes, []int{shapeDim}, func(d field) {
			axis := artifact.Axis{Size: -1, Name: string(p.last(d.bytes, dimensionParam).bytes)}
			p.within(d.bytes, []int{dimensionValue}, func(f field) { axis.Size = max(int64(f.value), -1) })
			if axis.Name == "?" { // says only that the size is unknown
				axis.Name = ""
			}
			p.item()
			if len(param.Axes) == maxRank {
				p.fail(fmt.Errorf("%q: %w", param.Name, errRank))
			}
			param.Axes = append(param.Axes, axis)
		})
	})
	// The inputs and outputs of a nested graph need no type.
	if elementType != 0 || p.depth == 1 {
		var err error
		param.DType, err = DType(int64(elementType))
		if err != nil {
			p.fail(fmt.Errorf("%q: %w", param.Name, err))
		}
	}
	return param
}
