package storeapi

import "time"

// A Hold asks that some objects are not evicted for a time.
type Hold struct {
	Keys  []ObjectKey `json:"keys"`
	For   int64       `json:"for"`   // milliseconds from the time of the change
	Limit int64       `json:"limit"` // on the bytes of all the objects that are held
}

// HoldsView is the part of a [View] about holds.
type HoldsView interface {
	// HoldsEnded reports whether a [HoldsTx.EndHolds] at the given time would end any.
	HoldsEnded(now time.Time) bool
}

// HoldsTx is the part of a [Tx] about holds.
type HoldsTx interface {
	// Hold holds all the objects, or none if one is absent or they would pass the
	// limit, and reports which. It never shortens a hold, and takes no revision.
	Hold(h *Hold) (bool, error)
	// EndHolds makes a batch of the objects whose holds have run out evictable again.
	EndHolds()
}
