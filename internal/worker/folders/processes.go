package folders

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// isCompilerProcess reports whether a process's name is that of a program that may work for minutes on one file.
func isCompilerProcess(name string) bool {
	return strings.HasPrefix(name, "clang") || slices.Contains([]string{"cc1", "cc1plus", "nvcc", "cicc", "ptxas", "hipcc", "rustc", "ld"}, name)
}

// activity returns the CPU time of a process and its descendants, and whether one of them is a compiler. It needs /proc.
func activity(pid int) (cpu time.Duration, compiling, known bool) {
	all, err := procfs.AllProcs()
	stats, children := map[int]procfs.ProcStat{}, map[int][]int{}
	for _, process := range all {
		if stat, err := process.Stat(); err == nil {
			stats[stat.PID], children[stat.PPID] = stat, append(children[stat.PPID], stat.PID)
		}
	}
	const tick = 10 * time.Millisecond
	for family := []int{pid}; len(family) > 0; family = family[1:] {
		stat := stats[family[0]]
		cpu += time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * tick
		compiling = compiling || isCompilerProcess(stat.Comm)
		family = append(family, children[family[0]]...)
		delete(children, family[0]) // a reused ID could make a cycle
	}
	return cpu, compiling, err == nil
}

// openForWriting lists the files under dir that a process can write to, through a descriptor or a mapping.
// It looks at every process that it may, since one that the job has started need not stay its descendant.
func openForWriting(dir string) (names []string) {
	add := func(path string) { names = append(names, strings.TrimPrefix(path, dir+"/")) }
	all, _ := procfs.AllProcs()
	for _, process := range all {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", process.PID))
		for _, descriptor := range descriptors {
			if path, _ := os.Readlink(descriptor); within(dir, path) {
				if info, err := os.Lstat(descriptor); err == nil && info.Mode()&0o200 != 0 { // the link's mode is the descriptor's
					add(path)
				}
			}
		}
		mappings, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", process.PID))
		for line := range strings.Lines(string(mappings)) {
			if at := strings.Index(line, " "+dir+"/"); at >= 0 && strings.Contains(line[:at], " rw-s ") {
				add(strings.TrimSuffix(line[at+1:], "\n"))
			}
		}
	}
	return names
}
