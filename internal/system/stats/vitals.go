package stats

import "github.com/artifactd/artifactd/artifact"

// Vitals describe one node. Reading them needs no quorum.
type Vitals struct {
	artifact.Node
	// Reachable says whether the node answered a survey. If not, only its ID, Address, Role and
	// Problem are set, and the Lookups and Evictions of its last answer, if it has given one.
	Reachable bool   `json:"reachable"`
	Version   string `json:"version"`
	Ready     bool   `json:"ready"`
	HasLeader bool   `json:"has_leader"`
	Term      uint64 `json:"term"`
	Index     uint64 `json:"index"`
	Lag       uint64 `json:"lag"` // log entries behind the node that is furthest ahead

	Usage     artifact.Usage `json:"usage"`
	MaxSize   int64          `json:"max_size"`
	LogSize   int64          `json:"log_size"`
	DiskFree  int64          `json:"disk_free"`
	DiskTotal int64          `json:"disk_total"`
	Lacking   int            `json:"lacking"` // blobs
	Lost      int            `json:"lost"`    // in a survey, those of them that every node that answered lacks

	Lookups   []artifact.Tally `json:"lookups"`
	Evictions int64            `json:"evictions"`
	Fetches   int64            `json:"fetches"`
	Repairs   int64            `json:"repairs"`

	Bucket *Bucket `json:"bucket,omitempty"` // nil without --s3
}

// Bucket describes a node's use of the S3 tier.
type Bucket struct {
	URL        string `json:"url"` // empty until the cluster has attached itself
	Up         bool   `json:"up"`
	Uploaded   int64  `json:"uploaded"` // bytes of blobs
	Downloaded int64  `json:"downloaded"`
	Unplaced   int64  `json:"unplaced"` // blobs that are not there
	// UnsavedSeconds is, on the leader, the age of the oldest change that the saved index may lack.
	UnsavedSeconds float64 `json:"unsaved_seconds"`
}
