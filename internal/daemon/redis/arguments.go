package redis

import (
	"strconv"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Units of time, in milliseconds.
const (
	milliseconds = 1
	seconds      = 1000
)

// maxTime bounds a time in milliseconds, so that no sum of two overflows.
const maxTime = 1 << 62

const (
	errSyntax  = replyError("ERR syntax error")
	errInteger = replyError("ERR value is not an integer or out of range")
	errTime    = replyError("ERR invalid expire time")
)

// A Redis key that cannot name an object, or is over maxPlainKey bytes, is hashed. Changing either would hide stored values.
const (
	hashedPrefix = "sha256:"
	maxPlainKey  = 1024
)

// key names the object for a Redis key, which may be any bytes.
func (s *session) key(name string) string {
	key := storeapi.ObjectKey{Namespace: s.namespace, Key: name}
	if len(name) > maxPlainKey || key.Check() != nil || strings.HasPrefix(name, hashedPrefix) {
		return hashedPrefix + artifact.Sum([]byte(name)).String()
	}
	return name
}

func (s *session) keys(names []string) []string {
	keys := make([]string, len(names))
	for i, name := range names {
		keys[i] = s.key(name)
	}
	return keys
}

func parseInteger(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || strconv.FormatInt(n, 10) != text {
		return 0, errInteger
	}
	return n, nil
}

// parseTime returns a count of some unit in milliseconds, or 0 if it is not positive.
func parseTime(text string, unit int64) (int64, error) {
	n, err := parseInteger(text)
	if err == nil && n > maxTime/unit {
		return 0, errTime
	}
	return max(n, 0) * unit, err
}

// parseSetOptions reads the options of SET.
func parseSetOptions(args []string) (options storeapi.SetOptions, err error) {
	for ; len(args) > 0; args = args[1:] {
		option, timed := strings.ToUpper(args[0]), options.TTL != storeapi.TTL{}
		switch {
		case option == "NX" && !options.IfPresent:
			options.IfAbsent = true
		case option == "XX" && !options.IfAbsent:
			options.IfPresent = true
		case option == "KEEPTTL" && (!timed || options.TTL.Keep):
			options.TTL.Keep = true
		case option == "GET":
			return options, errorf("artifactd does not have the GET option of SET")
		case timed || len(args) == 1:
			return options, errSyntax
		default:
			args = args[1:]
			options.TTL, err = parseTTL(option, args[0])
			if err != nil {
				return options, err
			}
		}
	}
	return options, nil
}

func parseTTL(option, text string) (ttl storeapi.TTL, err error) {
	switch option {
	case "EX":
		ttl.For, err = parseTime(text, seconds)
	case "PX":
		ttl.For, err = parseTime(text, milliseconds)
	case "EXAT":
		ttl.Until, err = parseTime(text, seconds)
	case "PXAT":
		ttl.Until, err = parseTime(text, milliseconds)
	default:
		return ttl, errSyntax
	}
	if err == nil && ttl == (storeapi.TTL{}) {
		err = errTime
	}
	return ttl, err
}
