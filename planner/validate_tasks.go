package planner

import (
	"math/bits"
	"slices"
)

// Lifetimes returns the lifetime of each of n buffers: from the first task that
// uses it to the last. A buffer that no task uses gets a moment of its own before
// the first task.
func Lifetimes(n int, tasks []Task) ([]Lifetime, error) {
	lifetimes := make([]Lifetime, n)
	for b := range lifetimes {
		lifetimes[b] = Lifetime{Lower: int64(b - n), Upper: int64(b - n + 1)}
	}
	for i, t := range tasks {
		for _, b := range slices.Concat(t.Reads, t.Writes) {
			if b < 0 || b >= n {
				return nil, invalid("task %d uses buffer %d of %d", i, b, n)
			}
			if lifetimes[b].Lower < 0 {
				lifetimes[b].Lower = int64(i)
			}
			lifetimes[b].Upper = int64(i + 1)
		}
	}
	return lifetimes, nil
}

// ValidateTasks checks that s is safe for all sizes and for every schedule that
// respects the tasks' After: of any two buffers whose [Lifetimes] meet, one lies
// above the other, and no task can run beside one that writes to memory which it uses.
func (s Stacking) ValidateTasks(tasks []Task) error {
	lifetimes, err := Lifetimes(len(s), tasks)
	if err != nil {
		return err
	}
	if err := s.validate(lifetimes); err != nil {
		return err
	}
	for i, t := range tasks {
		for _, j := range t.After {
			if j < 0 || j >= i {
				return invalid("task %d follows %d, which is not an earlier task", i, j)
			}
		}
	}
	// Each round takes 64 tasks, one to a bit, so memory stays linear.
	r := raceFinder{Stacking: s, tasks: tasks, marks: make([]uint64, len(s)), safe: make([]uint64, len(s)), over: make([]uint64, len(s))}
	for r.first = 0; r.first < len(tasks); r.first += 64 {
		// A task may use many buffers, so these too go in rounds of 64.
		for uses := range slices.Chunk(r.concurrentUses(), 64) {
			if err := r.check(uses); err != nil {
				return err
			}
		}
	}
	return nil
}

// A raceFinder checks the 64 tasks from first against all later tasks.
type raceFinder struct {
	Stacking
	tasks []Task
	first int
	// beside[i] marks those of the 64 that may still run when task first+i starts.
	beside []uint64
	// These hold, for each buffer, a bit for each use of the round.
	marks, safe, over []uint64
}

// A use is a read or write of a buffer by the task at first+task.
type use struct {
	task, buffer int
	write        bool
}

// concurrentUses fills in beside, and lists the uses of the tasks that it marks.
func (r *raceFinder) concurrentUses() (uses []use) {
	var concurrent uint64
	r.beside = r.beside[:0]
	for i, t := range r.tasks[r.first:] {
		running := uint64(1)<<i - 1
		for _, j := range t.After {
			j -= r.first
			if j >= 0 {
				running &= (r.beside[j] | ^(uint64(1)<<j - 1)) &^ (1 << j)
			}
		}
		r.beside = append(r.beside, running)
		concurrent |= running
	}
	for ; concurrent != 0; concurrent &= concurrent - 1 {
		k := bits.TrailingZeros64(concurrent)
		t := r.tasks[r.first+k]
		for n, b := range slices.Concat(t.Writes, t.Reads) {
			uses = append(uses, use{k, b, n < len(t.Writes)})
		}
	}
	return uses
}

func (r *raceFinder) check(uses []use) error {
	r.findSafe(uses)
	var running, active, writing uint64 // the last two have a bit for each use by the running tasks
	for i, beside := range r.beside {
		if beside != running {
			running, active, writing = beside, 0, 0
			for k, u := range uses {
				active |= (running >> u.task & 1) << k
				if u.write {
					writing |= active & (1 << k)
				}
			}
		}
		if active == 0 {
			continue
		}
		t := &r.tasks[r.first+i]
		for _, side := range [...]struct {
			buffers []int
			against uint64
		}{{t.Writes, active}, {t.Reads, writing}} {
			for _, b := range side.buffers {
				if clashes := side.against &^ r.safe[b]; clashes != 0 {
					u := uses[bits.TrailingZeros64(clashes)]
					return invalid("tasks %d and %d may run at once, and their buffers %d and %d may share memory", r.first+u.task, r.first+i, u.buffer, b)
				}
			}
		}
	}
	return nil
}

// findSafe marks in safe, for each buffer, the uses of all buffers above and below it.
func (r *raceFinder) findSafe(uses []use) {
	clear(r.marks)
	clear(r.safe)
	clear(r.over)
	for k, u := range uses {
		r.marks[u.buffer] |= 1 << k
	}
	for i, below := range r.Stacking {
		for _, j := range below {
			r.safe[i] |= r.safe[j] | r.marks[j]
		}
	}
	for i, below := range slices.Backward(r.Stacking) {
		for _, j := range below {
			r.over[j] |= r.over[i] | r.marks[i]
		}
		r.safe[i] |= r.over[i]
	}
}
