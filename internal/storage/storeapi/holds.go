package storeapi

// A Hold asks that some objects are not evicted for a time.
type Hold struct {
	Keys  []ObjectKey `json:"keys"`
	For   int64       `json:"for"`   // milliseconds from the time of the change
	Limit int64       `json:"limit"` // on the bytes of all the objects that are held
}
