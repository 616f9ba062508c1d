// Package raftcmd is the commands that change a store: what each does, and how it is
// encoded in the Raft log.
package raftcmd

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A Command is one kind of write. Its fields are stored in the log as JSON, and
// what it does to a given state must never change.
type Command interface {
	name() string
	apply(tx storeapi.Tx) (any, error)
}

// Apply runs a command, and returns its value.
func Apply(command Command, tx storeapi.Tx) (any, error) { return command.apply(tx) }

// commands is the table of commands, by the cluster version that each needs.
var commands = [...][]Command{
	storeapi.Version1: {
		&PutObject{},
		&DeleteObject{},
		&SetObject{},
		&SetTTL{},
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
		&ResetEntries{},
		&CountHits{},
		&Tag{},
		&Untag{},
		&Rollback{},
		&Remove{},
		&Sign{},
		&AttachBucket{},
		&Place{},
		&SetSuspect{},
		&DropTombstones{},
		&NextEpoch{},
		&EvictFromDatabase{},
		&SetQuotas{},
		&EvictOverQuota{},
		&Purge{},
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

func (*Publish) name() string                        { return "publish" }
func (c *Publish) apply(tx storeapi.Tx) (any, error) { return nil, tx.Publish(&c.Publication) }

// Reset drops a code's precompiled entries, or all of them. Its value is their number.
type Reset struct {
	Code artifact.Digest `json:"code"`
	All  bool            `json:"all"`
}

func (*Reset) name() string                        { return "reset" }
func (c *Reset) apply(tx storeapi.Tx) (any, error) { return tx.Reset(c.Code, c.All) }

// PutObject points a key at a blob.
type PutObject struct {
	storeapi.ObjectKey
	Blob artifact.Blob `json:"blob"`
}

func (*PutObject) name() string                        { return "put" }
func (c *PutObject) apply(tx storeapi.Tx) (any, error) { return nil, tx.PutObject(c.ObjectKey, c.Blob) }

// DeleteObject removes an object.
type DeleteObject struct{ storeapi.ObjectKey }

func (*DeleteObject) name() string                        { return "delete" }
func (c *DeleteObject) apply(tx storeapi.Tx) (any, error) { return nil, tx.DeleteObject(c.ObjectKey) }

// Invalidate closes every entry that reaches one of the roots. Its value is an [artifact.Fallout].
type Invalidate struct {
	Roots []artifact.Edge `json:"roots"`
}

func (*Invalidate) name() string                        { return "invalidate" }
func (c *Invalidate) apply(tx storeapi.Tx) (any, error) { return tx.Invalidate(c.Roots) }

// SetStrategy sets how workers serve a code.
type SetStrategy struct {
	Code     artifact.Digest   `json:"code"`
	Strategy artifact.Strategy `json:"strategy"`
}

func (*SetStrategy) name() string { return "strategy" }
func (c *SetStrategy) apply(tx storeapi.Tx) (any, error) {
	return nil, tx.SetStrategy(c.Code, c.Strategy)
}

// Claim grants, renews or releases a compile lease. Its value is an [artifact.Lease].
type Claim struct{ artifact.Claim }

func (*Claim) name() string                        { return "claim" }
func (c *Claim) apply(tx storeapi.Tx) (any, error) { return tx.Claim(&c.Claim) }

// Expire drops the entries that were closed at least Age ago. Its value is their number.
type Expire struct {
	Age time.Duration `json:"age"`
}

func (*Expire) name() string                        { return "expire" }
func (c *Expire) apply(tx storeapi.Tx) (any, error) { return tx.Expire(c.Age, 0) }

// SetObject points a key at a blob if the conditions in its SetOptions hold. Its value is whether they did.
type SetObject struct {
	storeapi.ObjectKey
	storeapi.SetOptions
	Blob artifact.Blob `json:"blob"`
}

func (*SetObject) name() string { return "set" }
func (c *SetObject) apply(tx storeapi.Tx) (any, error) {
	return tx.SetObject(c.ObjectKey, c.Blob, c.SetOptions)
}

// SetTTL changes when an object expires. Its value is whether it did.
type SetTTL struct {
	storeapi.ObjectKey
	TTL storeapi.TTL `json:"life"`
}

func (*SetTTL) name() string                        { return "set-life" }
func (c *SetTTL) apply(tx storeapi.Tx) (any, error) { return tx.SetTTL(c.ObjectKey, c.TTL) }

// DeleteObjects removes several objects at once. Its value is how many there were.
type DeleteObjects struct {
	Keys []storeapi.ObjectKey `json:"keys"`
}

func (*DeleteObjects) name() string                        { return "delete-objects" }
func (c *DeleteObjects) apply(tx storeapi.Tx) (any, error) { return tx.DeleteObjects(c.Keys) }

// Touch records the revision at which each item was last read.
type Touch struct {
	Reads map[storeapi.Item]artifact.Revision `json:"reads"`
}

func (*Touch) name() string { return "touch" }
func (c *Touch) apply(tx storeapi.Tx) (any, error) {
	for _, item := range slices.Sorted(maps.Keys(c.Reads)) {
		tx.Touch(item, c.Reads[item])
	}
	return nil, nil
}

// Evict evicts a batch of items, if the usage is above Limit. Its value is their number.
type Evict struct {
	Limit int64 `json:"limit"`
}

func (*Evict) name() string                        { return "evict" }
func (c *Evict) apply(tx storeapi.Tx) (any, error) { return tx.Evict(c.Limit) }

// EvictFromDatabase evicts a batch of items, if the database takes more than Limit. Its value is their number.
type EvictFromDatabase struct {
	Limit int64 `json:"limit"`
}

func (*EvictFromDatabase) name() string { return "evict-from-database" }
func (c *EvictFromDatabase) apply(tx storeapi.Tx) (any, error) {
	return tx.EvictFromDatabase(c.Limit)
}

// Collect frees what nothing refers to. Its value is an [artifact.Collection].
type Collect struct{}

func (*Collect) name() string                      { return "collect" }
func (*Collect) apply(tx storeapi.Tx) (any, error) { return tx.Collect() }

// Prune drops a batch of rows that have expired.
type Prune struct{}

func (*Prune) name() string { return "prune" }
func (*Prune) apply(tx storeapi.Tx) (any, error) {
	tx.Prune()
	return nil, nil
}

// Mark changes nothing. Each replica records its checksum at that index, so that they can be compared.
type Mark struct{}

func (*Mark) name() string                   { return "mark" }
func (*Mark) apply(storeapi.Tx) (any, error) { return nil, nil }

// Restore is one step of restoring a backup. Its value says whether to repeat it.
type Restore struct{ storeapi.RestoreStep }

func (*Restore) name() string                        { return "restore" }
func (c *Restore) apply(tx storeapi.Tx) (any, error) { return tx.Restore(&c.RestoreStep) }

// CreateToken adds a token. Its value is an [artifact.Token].
type CreateToken struct{ artifact.TokenRequest }

func (*CreateToken) name() string                        { return "token-create" }
func (c *CreateToken) apply(tx storeapi.Tx) (any, error) { return tx.CreateToken(&c.TokenRequest) }

// RevokeToken removes a token.
type RevokeToken struct {
	Name string `json:"name"`
}

func (*RevokeToken) name() string                        { return "token-revoke" }
func (c *RevokeToken) apply(tx storeapi.Tx) (any, error) { return nil, tx.RevokeToken(c.Name) }

// Note puts in the audit log something that is no change to the store, such as a change of members.
type Note struct {
	Action  string `json:"action"`
	Subject string `json:"subject"`
}

func (*Note) name() string { return "note" }
func (c *Note) apply(tx storeapi.Tx) (any, error) {
	tx.Audit(storeapi.AdminTrail, c.Action, c.Subject)
	return nil, nil
}

// Hold keeps objects from eviction for a time. Its value is whether it does.
type Hold struct{ storeapi.Hold }

func (*Hold) name() string                        { return "hold" }
func (c *Hold) apply(tx storeapi.Tx) (any, error) { return tx.Hold(&c.Hold) }

// EndHolds ends a batch of the holds that have expired.
type EndHolds struct{}

func (*EndHolds) name() string { return "end-holds" }
func (*EndHolds) apply(tx storeapi.Tx) (any, error) {
	tx.EndHolds()
	return nil, nil
}

// Upgrade raises the cluster's version. The leader proposes it once every member supports that version.
type Upgrade struct {
	Version storeapi.Version `json:"version"`
}

func (*Upgrade) name() string                        { return "upgrade" }
func (c *Upgrade) apply(tx storeapi.Tx) (any, error) { return nil, tx.Upgrade(c.Version) }
