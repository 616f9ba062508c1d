package redis

import "strings"

// tritonGroup is in the key under which Triton's own Redis backend lists the files of a kernel.
const tritonGroup = "__grp__"

// noticeTriton warns, once, of a client that the node cannot make safe: each file of a kernel
// is a key of its own, and nothing tells which of two writers' files belong together.
func (server *Server) noticeTriton(key string) {
	if strings.Contains(key, tritonGroup) {
		server.warnOfTriton.Do(func() {
			server.Logger.Warn("Triton's own Redis backend is in use, and can pair one writer's binary with another's metadata; " +
				"set TRITON_REMOTE_CACHE_BACKEND=artifactd.triton:Backend")
		})
	}
}
