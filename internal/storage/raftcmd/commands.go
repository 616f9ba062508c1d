// Package raftcmd is the commands that go in the Raft log, and their encoding.
// Package raftfsm applies them.
package raftcmd

import (
	"reflect"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A Command is one kind of write. Its fields are stored in the log as JSON, and
// what it does to a given state must never change.
type Command interface {
	name() string
}

// commands is the table of commands, by the cluster version that each needs.
var commands = [...][]Command{
	storeapi.Version1: {
		&PutObject{},
		&DeleteObject{},
		&SetObject{},
		&SetLife{},
		&DeleteObjects{},
		&Publish{},
		&Reset{},
		&Touch{},
		&Evict{},
		&Collect{},
		&Prune{},
		&Mark{},
		&Restore{},
		&Invalidate{},
		&SetStrategy{},
		&Claim{},
		&Expire{},
		&CreateToken{},
		&RevokeToken{},
		&Note{},
	},
	storeapi.Version2: {
		&Upgrade{},
		&Hold{},
		&EndHolds{},
	},
}

// newCommand returns an empty command and the version that it came with, or nil.
func newCommand(name string) (Command, storeapi.Version) {
	for version, all := range commands {
		for _, command := range all {
			if command.name() == name {
				return reflect.New(reflect.TypeOf(command).Elem()).Interface().(Command), storeapi.Version(version)
			}
		}
	}
	return nil, 0
}

// Publish applies a publication.
type Publish struct{ artifact.Publication }

func (*Publish) name() string { return "publish" }

// Reset drops a code's precompiled entries, or all of them. Its value is their number.
type Reset struct {
	Code artifact.Digest `json:"code"`
	All  bool            `json:"all"`
}

func (*Reset) name() string { return "reset" }

// PutObject points a key at a blob.
type PutObject struct {
	storeapi.ObjectKey
	Blob artifact.Blob `json:"blob"`
}

func (*PutObject) name() string { return "put" }

// DeleteObject removes an object.
type DeleteObject struct{ storeapi.ObjectKey }

func (*DeleteObject) name() string { return "delete" }

// Invalidate closes every entry that reaches one of the roots. Its value is an [artifact.Fallout].
type Invalidate struct {
	Roots []artifact.Edge `json:"roots"`
}

func (*Invalidate) name() string { return "invalidate" }

// SetStrategy sets how workers serve a code.
type SetStrategy struct {
	Code     artifact.Digest   `json:"code"`
	Strategy artifact.Strategy `json:"strategy"`
}

func (*SetStrategy) name() string { return "strategy" }

// Claim grants, renews or releases a compile lease. Its value is an [artifact.Lease].
type Claim struct{ artifact.Claim }

func (*Claim) name() string { return "claim" }

// Expire drops the entries that were closed at least Age ago. Its value is their number.
type Expire struct {
	Age time.Duration `json:"age"`
}

func (*Expire) name() string { return "expire" }

// SetObject points a key at a blob, on terms. Its value is whether they were met.
type SetObject struct {
	storeapi.ObjectKey
	storeapi.Terms
	Blob artifact.Blob `json:"blob"`
}

func (*SetObject) name() string { return "set" }

// SetLife changes when an object expires. Its value is whether it did.
type SetLife struct {
	storeapi.ObjectKey
	Life storeapi.Life `json:"life"`
}

func (*SetLife) name() string { return "set-life" }

// DeleteObjects removes several objects at once. Its value is how many there were.
type DeleteObjects struct {
	Keys []storeapi.ObjectKey `json:"keys"`
}

func (*DeleteObjects) name() string { return "delete-objects" }

// Touch records the revision at which each item was last read.
type Touch struct {
	Reads map[storeapi.Item]artifact.Revision `json:"reads"`
}

func (*Touch) name() string { return "touch" }

// Evict evicts a batch of items, if the usage is above Limit. Its value is their number.
type Evict struct {
	Limit int64 `json:"limit"`
}

func (*Evict) name() string { return "evict" }

// Collect frees what nothing refers to. Its value is an [artifact.Collection].
type Collect struct{}

func (*Collect) name() string { return "collect" }

// Prune drops a batch of rows whose time is up.
type Prune struct{}

func (*Prune) name() string { return "prune" }

// Mark changes nothing. Each replica notes its checksum there, so that they can be compared.
type Mark struct{}

func (*Mark) name() string { return "mark" }

// Restore is one step of restoring a backup. Its value says whether to repeat it.
type Restore struct{ storeapi.RestoreStep }

func (*Restore) name() string { return "restore" }

// CreateToken adds a token. Its value is an [artifact.Token].
type CreateToken struct{ artifact.TokenRequest }

func (*CreateToken) name() string { return "token-create" }

// RevokeToken removes a token.
type RevokeToken struct {
	Name string `json:"name"`
}

func (*RevokeToken) name() string { return "token-revoke" }

// Note puts in the audit log something that is no change to the store, such as a change of members.
type Note struct {
	Action  string `json:"action"`
	Subject string `json:"subject"`
}

func (*Note) name() string { return "note" }

// Hold keeps objects from eviction for a time. Its value is whether it does.
type Hold struct{ storeapi.Hold }

func (*Hold) name() string { return "hold" }

// EndHolds ends a batch of the holds that have run out.
type EndHolds struct{}

func (*EndHolds) name() string { return "end-holds" }

// Upgrade raises the cluster's version. The leader proposes it once every member speaks that version.
type Upgrade struct {
	Version storeapi.Version `json:"version"`
}

func (*Upgrade) name() string { return "upgrade" }
