package stats

import "github.com/artifactd/artifactd/artifact"

// Vitals describe one node. Reading them needs no quorum.
type Vitals struct {
	artifact.Node
	Reachable bool   `json:"reachable"` // if not, only the Node's ID, Address, Role and Problem are set
	Version   string `json:"version"`
	Ready     bool   `json:"ready"`
	HasLeader bool   `json:"has_leader"`
	Term      uint64 `json:"term"`
	Index     uint64 `json:"index"`
	Lag       uint64 `json:"lag"` // log entries behind the node that made the survey

	Usage     artifact.Usage `json:"usage"`
	MaxSize   int64          `json:"max_size"`
	LogSize   int64          `json:"log_size"`
	DiskFree  int64          `json:"disk_free"`
	DiskTotal int64          `json:"disk_total"`
	Lacking   int            `json:"lacking"` // blobs

	Lookups   []artifact.Tally `json:"lookups"`
	Evictions int64            `json:"evictions"`
	Fetches   int64            `json:"fetches"`
	Repairs   int64            `json:"repairs"`
}
