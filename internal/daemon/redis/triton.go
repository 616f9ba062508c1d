package redis

import "strings"

// tritonGroup is in the key under which Triton's own Redis backend lists the files of a kernel.
const tritonGroup = "__grp__"

// noticeTriton warns once if a client uses Triton's own Redis backend, which is unsafe: it stores
// each file of a kernel under its own key, so a reader can get a mix of two writers' files.
func (server *Server) noticeTriton(key string) {
	if strings.Contains(key, tritonGroup) {
		server.warnOfTriton.Do(func() {
			server.Logger.Warn("Triton's own Redis backend is in use, and can pair one writer's binary with another's metadata; " +
				"set TRITON_REMOTE_CACHE_BACKEND=artifactd.triton:Backend")
		})
	}
}
