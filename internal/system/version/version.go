// Package version names the build.
package version

import "runtime/debug"

// release is set by the linker in a release build.
var release string

// String returns the release, or else the module version that the Go tool derived from git.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
