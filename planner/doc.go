// Package planner places buffers in one arena so that buffers which are live at
// the same time never share a byte, and the arena is as small as it can be.
//
// It has three layers, and each can be used alone:
//
//   - [Constrain] takes a [Graph] of tensors and ties views, slices, cats and
//     in-place results into the tensors that hold their bytes. What is left is a
//     [Problem], which [Constraints.Solve] can also spread over several memories.
//   - [Solve] turns a Problem into offsets, with a lower bound and a verdict on
//     whether they are optimal. [ReadCSV], [WriteCSV] and [WriteSVG] go with it.
//   - [Stack] turns offsets into a [Stacking], which is valid for every size, and
//     [Stacking.Sequence] orders the tasks that reuse memory.
//
// [Validate] and [Stacking.ValidateTasks] check the results
// without using any of the code that made them.
package planner
