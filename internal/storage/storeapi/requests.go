package storeapi

// A Period is an interval of two minutes or more, for deduplicating requests. Periods are
// numbered from 1, with no gaps. A store remembers the request IDs of the current period and the two before.
type Period int64
