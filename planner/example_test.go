package planner_test

import (
	"context"
	"fmt"
	"log"

	"github.com/artifactd/artifactd/planner"
)

func Example() {
	p := planner.Problem{Buffers: []planner.Buffer{
		{ID: "embedding", Lifetime: planner.Lifetime{Lower: 0, Upper: 2}, Size: 300},
		{ID: "hidden", Lifetime: planner.Lifetime{Lower: 1, Upper: 3}, Size: 500},
		{ID: "logits", Lifetime: planner.Lifetime{Lower: 2, Upper: 4}, Size: 200},
	}}
	s, err := planner.Solve(context.Background(), p, planner.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("offsets", s.Offsets, "peak", s.Peak, "optimal", s.Optimal)

	// The same plan serves a batch that is ten times as large.
	order, stacking := planner.Stack(p, s.Offsets)
	var sizes []int64
	for _, i := range order {
		sizes = append(sizes, 10*p.Buffers[i].Size)
	}
	_, peak, err := stacking.Resolve(sizes, 1)
	fmt.Println("peak", peak, err)
	// Output:
	// offsets [500 0 500] peak 800 optimal true
	// peak 8000 <nil>
}

func ExampleConstrain() {
	tensor := func(name string, shape ...int64) planner.Tensor {
		return planner.Tensor{Name: name, DType: "float32", ElemSize: 4, Shape: shape}
	}
	g := planner.Graph{
		Tensors: []planner.Tensor{tensor("a", 2, 8), tensor("b", 4, 8), tensor("both", 6, 8), tensor("relu", 6, 8)},
		Ops: []planner.Op{
			{Outputs: []int{0}},
			{Outputs: []int{1}},
			{Kind: planner.Cat, Inputs: []int{0, 1}, Outputs: []int{2}},
			{Inputs: []int{2}, InPlace: []int{2}, Outputs: []int{3}},
		},
	}
	c, err := planner.Constrain(g, planner.DefaultRules())
	if err != nil {
		log.Fatal(err)
	}
	layout, err := c.Solve(context.Background(), planner.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for t, location := range layout.Locations {
		fmt.Println(g.Tensors[t].Name, "at", location.Offset)
	}
	fmt.Println("arena", layout.Peaks[0], "and the cat is free:", c.Free(2))
	// Output:
	// a at 0
	// b at 64
	// both at 0
	// relu at 0
	// arena 192 and the cat is free: true
}
