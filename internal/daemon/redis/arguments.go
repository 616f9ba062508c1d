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

// A Redis key that cannot name an object, or is over maxPlainKey bytes, is hashed. Stored values depend on both.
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

// parseTerms reads the options of SET.
func parseTerms(options []string) (terms storeapi.SetOptions, err error) {
	for ; len(options) > 0; options = options[1:] {
		option, timed := strings.ToUpper(options[0]), terms.TTL != storeapi.TTL{}
		switch {
		case option == "NX" && !terms.IfPresent:
			terms.IfAbsent = true
		case option == "XX" && !terms.IfAbsent:
			terms.IfPresent = true
		case option == "KEEPTTL" && (!timed || terms.TTL.Keep):
			terms.TTL.Keep = true
		case option == "GET":
			return terms, errorf("artifactd does not have the GET option of SET")
		case timed || len(options) == 1:
			return terms, errSyntax
		default:
			options = options[1:]
			if terms.TTL, err = parseLife(option, options[0]); err != nil {
				return terms, err
			}
		}
	}
	return terms, nil
}

func parseLife(option, text string) (life storeapi.TTL, err error) {
	switch option {
	case "EX":
		life.For, err = parseTime(text, seconds)
	case "PX":
		life.For, err = parseTime(text, milliseconds)
	case "EXAT":
		life.Until, err = parseTime(text, seconds)
	case "PXAT":
		life.Until, err = parseTime(text, milliseconds)
	default:
		return life, errSyntax
	}
	if err == nil && life == (storeapi.TTL{}) {
		err = errTime
	}
	return life, err
}
