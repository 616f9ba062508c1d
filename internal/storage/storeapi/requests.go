package storeapi

// A Period is a stretch of a store's history that lasts two minutes or more. They are
// numbered from 1, with no gaps. A store remembers the requests of the present period and the two before.
type Period int64

// Requests is what a store tells of the requests that it remembers.
type Requests interface {
	// Period returns the present period. Before [Version2] it is always 1.
	Period() Period
	// Renew returns the present period if a request that arrived in the given
	// one is known not to have been applied. Otherwise it returns the given one.
	Renew(request ID, arrived Period) Period
}
