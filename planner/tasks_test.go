package planner_test

import (
	"errors"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/planner"
)

// closure returns, for each node, which nodes it reaches by links to earlier ones.
func closure(links [][]int) [][]bool {
	reaches := make([][]bool, len(links))
	for i := range links {
		reaches[i] = make([]bool, len(links))
		for _, j := range links[i] {
			reaches[i][j] = true
			for k, yes := range reaches[j] {
				reaches[i][k] = reaches[i][k] || yes
			}
		}
	}
	return reaches
}

// races is the definition of an unsafe order of tasks, pair by pair.
func races(s planner.Stacking, tasks []planner.Task) bool {
	var after [][]int
	for _, t := range tasks {
		after = append(after, t.After)
	}
	follows, above := closure(after), closure(s)
	for i, t := range tasks {
		for j, u := range tasks[:i] {
			for _, a := range slices.Concat(t.Reads, t.Writes) {
				for _, b := range slices.Concat(u.Reads, u.Writes) {
					if !follows[i][j] && !above[a][b] && !above[b][a] && (slices.Contains(t.Writes, a) || slices.Contains(u.Writes, b)) {
						return true
					}
				}
			}
		}
	}
	return false
}

func TestSequenceAddsJustTheLinksThatPreventRaces(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		r := drawRandom(t)
		tasks := make([]planner.Task, 1+r.IntN(150))
		for i := range tasks {
			tasks[i].Writes = []int{max(0, i-r.IntN(8)/7)}
			for range r.IntN(3) {
				tasks[i].Reads = append(tasks[i].Reads, max(0, i-r.IntN(30)))
			}
		}
		lifetimes, err := planner.Lifetimes(len(tasks), tasks)
		if err != nil {
			t.Fatal(err)
		}
		var p planner.Problem
		for _, l := range lifetimes {
			p.Buffers = append(p.Buffers, planner.Buffer{Lifetime: l, Size: r.Int64N(9)})
		}
		solution, err := planner.Solve(t.Context(), p, planner.Options{Budget: -1})
		if err != nil {
			t.Fatal(err)
		}
		order, s := planner.Stack(p, solution.Offsets)
		for _, task := range tasks {
			for _, buffers := range [][]int{task.Reads, task.Writes} {
				for k, b := range buffers {
					buffers[k] = slices.Index(order, b)
				}
			}
		}
		s.Sequence(tasks)
		if err := s.ValidateTasks(tasks); err != nil || races(s, tasks) {
			t.Fatalf("after Sequence: %v, races %v", err, races(s, tasks))
		}
		for range 5 {
			task := &tasks[r.IntN(len(tasks))]
			if all := task.After; len(all) > 0 {
				k := r.IntN(len(all))
				task.After = slices.Concat(all[:k], all[k+1:])
				if err := s.ValidateTasks(tasks); !errors.Is(err, planner.ErrInvalidPlan) || !races(s, tasks) {
					t.Fatalf("without a link: %v, races %v", err, races(s, tasks))
				}
				task.After = all
			}
		}
	})
}

func TestSequenceKeepsTheCallersLinks(t *testing.T) {
	s := planner.Stacking{nil, {0}, {1}}
	tasks := []planner.Task{{Writes: []int{0}}, {Writes: []int{1}}, {Writes: []int{2}, After: []int{0}}}
	if s.Sequence(tasks); len(tasks[1].After) != 0 || !slices.Equal(tasks[2].After, []int{0}) {
		t.Errorf("got %v", tasks)
	}
}

func TestAVeryLongProgramRunsInOrder(t *testing.T) {
	tasks := make([]planner.Task, 20_000)
	for i := range tasks {
		tasks[i].Writes = []int{i}
	}
	s := make(planner.Stacking, len(tasks))
	if s.Sequence(tasks); s.ValidateTasks(tasks) != nil {
		t.Error(s.ValidateTasks(tasks))
	}
}

func TestValidateTasksRefusesBadIndexes(t *testing.T) {
	for _, task := range []planner.Task{{Reads: []int{1}}, {Writes: []int{-1}}, {After: []int{0}}, {After: []int{-1}}} {
		if err := (planner.Stacking{nil}).ValidateTasks([]planner.Task{task}); !errors.Is(err, planner.ErrInvalidPlan) {
			t.Errorf("%+v: got %v", task, err)
		}
	}
}
