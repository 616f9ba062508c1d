// Package precompile finds the compiled code for a call, and gets it compiled
// once for a whole fleet when there is none.
//
// It has two layers. [ExtraState] holds one code's entries in memory and chooses
// among them by their guards; it knows nothing of stores or of what a program
// is, so any compiler can use it. [Dispatcher] fills ExtraStates from a [Store]
// and runs their programs:
//
//	Open    read the code's entries from the store        hydrate.go, freshness.go
//	Run     check targets and guards; execute a hit       function.go
//	        on a miss, take the lease or wait for it      lease.go
//	        compile and publish, or else interpret        compile.go
//	Watch   follow loads, resets and invalidations        watch.go
//
// Stores and compilers come in through interfaces, so a worker that only runs
// links neither Raft nor a compiler.
package precompile
