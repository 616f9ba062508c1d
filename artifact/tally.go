package artifact

// A Tally counts a client's look-ups since its last report. A hit is a compile
// avoided, so an entry counts once in a process, however often it runs.
type Tally struct {
	Client       string              `json:"client"` // its kind, such as "worker" or "torch"
	Hits         int64               `json:"hits,omitempty"`
	Misses       map[MissCause]int64 `json:"misses,omitempty"`
	SecondsSaved float64             `json:"seconds_saved,omitempty"` // what the hits once took to compile

	// Used lists the codes whose jit entries have run, which keeps them from eviction.
	Used []Digest `json:"used,omitempty"`
	// Served has an item for each hit, for the figures in its code's [Summary]. A hit counts as a use too.
	Served []Served `json:"served,omitempty"`
}

// A Served is one hit.
type Served struct {
	Code         Digest  `json:"code"`
	SecondsSaved float64 `json:"seconds_saved,omitempty"`
}

// A MissCause says why a look-up found nothing.
type MissCause string

// The causes of a miss.
const (
	MissAbsent      MissCause = "absent"      // nothing is stored for the code or key
	MissInvalidated MissCause = "invalidated" // the code has no entry left after an invalidation
	MissTarget      MissCause = "target"      // no entry runs on this machine
	MissBackend     MissCause = "backend"     // those that do are from another compiler version or options
	MissGuards      MissCause = "guards"      // no entry accepts the inputs
	MissUnavailable MissCause = "unavailable" // the store could not say
)
