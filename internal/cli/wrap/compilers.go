package wrap

import (
	"cmp"
	"context"
	"crypto/rand"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// GoCacheCommand is the command of this program that a wrapped go command runs as its cache.
const GoCacheCommand = "wrap-gocacheprog"

// sccacheSocket starts the name of an abstract socket, in the form that sccache reads.
const sccacheSocket = `\x00artifactd-`

// An environment holds variables to set for the job.
type environment map[string]string

func (e environment) apply() {
	for name, value := range e {
		_ = os.Setenv(name, value) // no name is empty, and no value has a NUL
	}
}

// anySet reports whether some variable's name starts with one of the prefixes. An empty value is a setting too.
func anySet(prefixes ...string) bool {
	return slices.ContainsFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
}

// anyHasLine reports whether some file has a line that starts with pattern.
func anyHasLine(pattern string, paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool {
		text, err := os.ReadFile(path)
		return err == nil && regexp.MustCompile(`(?m)^[ \t]*`+pattern).Match(text)
	})
}

func outerWrap() (url, token string) { return os.Getenv(urlVariable), os.Getenv(tokenVariable) }

// forgetOuterWrap unsets what an enclosing wrap has set, which would pass for the user's settings.
func forgetOuterWrap() {
	url, _ := outerWrap()
	unsetIf := func(name, prefix string, others ...string) {
		if url != "" && strings.HasPrefix(os.Getenv(name), prefix) {
			for _, name := range append(others, name) {
				_ = os.Unsetenv(name)
			}
		}
	}
	unsetIf("CCACHE_REMOTE_STORAGE", url+"/")
	unsetIf("SCCACHE_WEBDAV_ENDPOINT", url+"/", "SCCACHE_WEBDAV_TOKEN")
	unsetIf("SCCACHE_SERVER_UDS", sccacheSocket, "SCCACHE_SERVER_PORT")
	unsetIf(urlVariable, url, tokenVariable, keyVariable)
}

// pointCompilers points each build cache at the port, unless the user has given it a remote cache.
func (e environment) pointCompilers(p *port, isScoped bool) {
	config, _ := os.UserConfigDir()
	e.pointCcache(p, config)
	// ccache has one local folder for all scopes, and another folder would lose the settings in it.
	if isScoped && e["CCACHE_REMOTE_STORAGE"] != "" && !anySet("CCACHE_REMOTE_ONLY=", "CCACHE_NOREMOTE_ONLY=") {
		e["CCACHE_REMOTE_ONLY"] = "true"
	}
	e.pointSccache(p, config, isScoped)
	e.pointGo(config)
}

func (e environment) pointCcache(p *port, config string) {
	files := []string{os.Getenv("CCACHE_CONFIGPATH")}
	if files[0] == "" {
		dirs := []string{os.Getenv("CCACHE_DIR")}
		if dirs[0] == "" {
			dirs = []string{filepath.Join(os.Getenv("HOME"), ".ccache"), filepath.Join(config, "ccache")}
		}
		for _, dir := range append(dirs, "/etc", "/usr/local/etc") {
			files = append(files, filepath.Join(dir, "ccache.conf"))
		}
	}
	if anySet("CCACHE_REMOTE_STORAGE=", "CCACHE_SECONDARY_STORAGE=") || anyHasLine(`(remote|secondary)_storage[ \t]*=`, files...) {
		return
	}
	// Its default of 100 ms to connect is too short for a machine that is busy compiling.
	e["CCACHE_REMOTE_STORAGE"] = p.url + ownRoutes + "/cache/ccache|connect-timeout=5000|bearer-token=" + p.token
}

func (e environment) pointSccache(p *port, config string, isScoped bool) {
	file := cmp.Or(os.Getenv("SCCACHE_CONF"), filepath.Join(config, "sccache", "config"))
	if anyHasLine(`\[cache\.(azure|cos|gcs|gha|memcached|multilevel|oss|redis|s3|webdav)\b`, file) || anySet(
		"SCCACHE_AZURE_", "SCCACHE_BUCKET", "SCCACHE_COS_", "SCCACHE_GCS_", "SCCACHE_GHA_", "SCCACHE_MEMCACHED",
		"SCCACHE_MULTILEVEL_", "SCCACHE_OSS_", "SCCACHE_REDIS", "SCCACHE_WEBDAV_",
	) {
		return
	}
	e["SCCACHE_WEBDAV_ENDPOINT"], e["SCCACHE_WEBDAV_TOKEN"] = p.url+ownRoutes+"/cache/sccache", p.token
	e.bypassProxy()
	// sccache's server reads its settings once and outlives the build, so the job gets a server of its own.
	// One at the user's address would work in the scopes of whichever job had started it.
	if !isScoped && anySet("SCCACHE_SERVER_UDS=", "SCCACHE_SERVER_PORT=") {
		return
	}
	e["SCCACHE_SERVER_UDS"] = sccacheSocket + rand.Text()
	if free, err := net.Listen("tcp4", "127.0.0.1:0"); err == nil { // for releases that know no sockets
		e["SCCACHE_SERVER_PORT"] = strconv.Itoa(free.Addr().(*net.TCPAddr).Port)
		free.Close()
	}
}

// bypassProxy keeps sccache from sending its requests for the loopback port to the user's proxy.
func (e environment) bypassProxy() {
	if !anySet("http_proxy=", "HTTP_PROXY=", "all_proxy=", "ALL_PROXY=") {
		return
	}
	name := "no_proxy"
	if anySet("NO_PROXY=") { // the one that sccache prefers
		name = "NO_PROXY"
	}
	hosts := os.Getenv(name)
	if hosts != "*" && !slices.Contains(strings.Fields(strings.ReplaceAll(hosts, ",", " ")), "127.0.0.1") {
		e[name] = strings.TrimPrefix(hosts+",127.0.0.1", ",")
	}
}

// stopSccache ends the server that the job has started. If that fails, the server ends once it is idle.
func stopSccache(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	_ = exec.CommandContext(ctx, "sccache", "--stop-server").Run()
}

func (e environment) pointGo(config string) {
	self, err := executable()
	if err != nil || anySet("GOCACHEPROG=") || anyHasLine("GOCACHEPROG=", cmp.Or(os.Getenv("GOENV"), filepath.Join(config, "go", "env"))) {
		return
	}
	for _, quote := range []string{`'`, `"`} { // the go command knows no escapes
		if !strings.Contains(self, quote) {
			e["GOCACHEPROG"] = quote + self + quote + " " + GoCacheCommand
			return
		}
	}
}
