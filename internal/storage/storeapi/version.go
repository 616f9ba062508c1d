package storeapi

// A Version names a set of commands and what each does to the state. A store has
// one, which only rises: a cluster raises it once every member supports a later one.
//
// Within a released version nothing that is replicated may change. To change it:
//   - a new command or field declares its version in package raftcmd;
//   - a new effect of an old command, or a new row, is conditional on [View.Version];
//   - code for a later version still reads the rows of earlier ones, which an upgrade
//     leaves in place and an old backup brings back.
type Version uint8

// The versions.
const (
	Version1 Version = iota + 1
	Version2

	// Latest is the version that this build supports, along with all before it.
	Latest = Version2
)
