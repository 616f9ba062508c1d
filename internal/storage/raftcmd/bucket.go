package raftcmd

import "github.com/artifactd/artifactd/internal/storage/storeapi"

// AttachBucket makes a bucket the home of the store's large blobs.
type AttachBucket struct{ storeapi.Attachment }

func (*AttachBucket) name() string { return "attach-bucket" }
func (c *AttachBucket) apply(tx storeapi.Tx) (any, error) {
	return nil, tx.AttachBucket(c.Attachment)
}

// Place only records the placements in its payload.
type Place struct{}

func (*Place) name() string                   { return "place" }
func (*Place) apply(storeapi.Tx) (any, error) { return nil, nil }

// SetSuspect records that an object in the bucket is missing or changed, or that it is good after all.
type SetSuspect struct {
	storeapi.BucketKey
	Suspect bool `json:"suspect"`
}

func (*SetSuspect) name() string { return "set-suspect" }
func (c *SetSuspect) apply(tx storeapi.Tx) (any, error) {
	tx.SetSuspect(c.BucketKey, c.Suspect)
	return nil, nil
}

// DropTombstones records that objects have been deleted from the bucket.
type DropTombstones struct {
	Keys []storeapi.BucketKey `json:"keys"`
}

func (*DropTombstones) name() string { return "drop-tombstones" }
func (c *DropTombstones) apply(tx storeapi.Tx) (any, error) {
	tx.DropTombstones(c.Keys)
	return nil, nil
}

// NextEpoch makes the store refuse the placements of all uploads that have begun.
type NextEpoch struct{}

func (*NextEpoch) name() string { return "next-epoch" }
func (*NextEpoch) apply(tx storeapi.Tx) (any, error) {
	tx.NextEpoch()
	return nil, nil
}
