// Capi is libartifactd.so, the C API of artifactd.h. Build it with
//
//	go build -buildmode=c-shared -o libartifactd.so ./capi
//
// api.c holds the API's functions, and core.c lets them outlive a fork. The Go files convert
// between C's types and those of package session, which does the work.
package main

/*
#cgo CFLAGS: -O2 -std=gnu11 -Wall -D_GNU_SOURCE
#cgo LDFLAGS: -ldl -lpthread
*/
import "C"

func main() {}
