package storeapi

// A Period is a stretch of a store's history that lasts two minutes or more. They are
// numbered from 1, with no gaps. A store remembers the requests of the present period and the two before.
type Period int64
