package precompile_test

import (
	"context"
	"fmt"
	"log"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/exec"
	"github.com/artifactd/artifactd/guard"
	"github.com/artifactd/artifactd/precompile"
)

// A tiny compiler specialises x^n for each exponent that it meets.
func ExampleExtraState() {
	state := precompile.NewExtraState[func(int) int](artifact.Host(), nil)

	compile := func(n int) precompile.Entry[func(int) int] {
		guards, err := guard.New(guard.Arg(0).Type(0), guard.Arg(1).Equals(n))
		if err != nil {
			log.Fatal(err)
		}
		program := func(int) int { return 1 }
		for range n {
			rest := program
			program = func(x int) int { return x * rest(x) }
		}
		name := fmt.Sprint("x^", n)
		fmt.Println("compiled", name)
		return precompile.Entry[func(int) int]{
			ID: artifact.Sum([]byte(name)), Backend: "closures", Target: artifact.Host(),
			Guards: guards, Program: program, Annotation: name,
		}
	}

	for _, call := range [][2]int{{2, 3}, {5, 3}, {5, 2}} {
		frame := &guard.Frame{Args: []any{call[0], call[1]}}
		entry, err := state.Lookup(frame, precompile.Query{Backend: "closures"})
		if err == nil && entry == nil {
			entry = new(compile(call[1]))
			err = state.Insert(*entry)
		}
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(entry.Annotation, "of", call[0], "is", entry.Program(call[0]))
	}
	// Output:
	// compiled x^3
	// x^3 of 2 is 8
	// x^3 of 5 is 125
	// compiled x^2
	// x^2 of 5 is 25
}

// A server runs what others have loaded into a cluster, and follows their changes.
func ExampleDispatcher() {
	ctx := context.Background()
	cluster, err := client.New([]string{"127.0.0.1:7420"})
	if err != nil {
		log.Fatal(err)
	}
	runtime := exec.NewRuntime(0)
	defer runtime.Close()
	d := precompile.New(precompile.Config{Store: cluster, CacheDir: "/var/cache/server", Runtime: runtime})
	defer d.Close()
	go func() { log.Print(d.Watch(ctx, cluster, nil)) }()

	digits, err := d.Open(ctx, "digits")
	if err != nil {
		log.Print(err)
		return
	}
	image := artifact.NewTensor(artifact.Float32, []int64{1, 1, 8, 8}, make([]float32, 64))
	result, err := digits.Run(ctx, []artifact.Tensor{image}, precompile.RunOptions{})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(result.Origin, artifact.Values[float32](result.Outputs[0]))
}
