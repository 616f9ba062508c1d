// Package artifact is the vocabulary that every other package shares.
//
// A [Code] is something to compile, known by its hash. An [Entry] is one
// compiled variant of it: guards that say when it applies, a [Target] that says
// where it runs, and the [Blob] values that hold its [Program], kernels and
// constants. A store accepts a [Publication] whole or not at all, and answers a
// worker with the code's [State].
//
// The types with JSON tags are the documents of the HTTP API. They may gain
// fields, so name the fields in a literal.
package artifact
