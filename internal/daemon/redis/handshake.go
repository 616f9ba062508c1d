package redis

import (
	"fmt"
	"strings"
)

// firstNamespace holds database 0. Database N is in redis-N.
const firstNamespace = "redis"

// redisVersion is the version of Redis that the server reports. Clients choose commands by it.
const redisVersion = "7.0.0"

func (s *session) ping(r *request) error {
	if len(r.args) == 0 {
		s.out.line("+PONG")
	}
	s.out.text(r.args...)
	return nil
}

func (s *session) quit(*request) error {
	s.closing = true
	s.out.ok()
	return nil
}

func (s *session) selectDatabase(r *request) error {
	n, err := parseInteger(r.args[0])
	if err != nil {
		return err
	}
	if n < 0 {
		return errorf("DB index is out of range")
	}
	s.namespace = firstNamespace
	if n > 0 {
		s.namespace = fmt.Sprintf("%s-%d", firstNamespace, n)
	}
	s.out.ok()
	return nil
}

// hello answers HELLO [VERSION [AUTH USER PASSWORD] [SETNAME NAME]].
func (s *session) hello(r *request) error {
	resp3, name := s.out.resp3, s.name
	if len(r.args) > 0 {
		resp3 = r.args[0] == "3"
		if !resp3 && r.args[0] != "2" {
			return replyError("NOPROTO the protocol's version must be 2 or 3")
		}
		for options := r.args[1:]; len(options) > 0; {
			switch option := strings.ToUpper(options[0]); {
			case option == "AUTH" && len(options) >= 3:
				if err := s.logIn(options[1], options[2]); err != nil {
					return err
				}
				options = options[3:]
			case option == "SETNAME" && len(options) >= 2:
				name, options = options[1], options[2:]
			default:
				return errSyntax
			}
		}
	}
	if s.needsToken() {
		return replyError("NOAUTH this cluster needs a token; send HELLO with AUTH, or AUTH first")
	}
	s.out.resp3, s.name = resp3, name
	version := int64(2)
	if resp3 {
		version = 3
	}
	s.out.pairs(7)
	s.out.text("server", "artifactd", "version", redisVersion, "proto")
	s.out.integer(version)
	s.out.text("id")
	s.out.integer(s.id)
	s.out.text("mode", "standalone", "role", "master", "modules") // every node takes writes
	s.out.array(0)
	return nil
}

// client answers what libraries send as they connect.
func (s *session) client(r *request) error {
	switch verb, rest := strings.ToUpper(r.args[0]), r.args[1:]; {
	case verb == "SETINFO" && len(rest) == 2, verb == "MAINT_NOTIFICATIONS" && len(rest) > 0:
		s.out.ok()
	case verb == "SETNAME" && len(rest) == 1:
		s.name = rest[0]
		s.out.ok()
	case verb == "GETNAME" && len(rest) == 0 && s.name == "":
		s.out.null()
	case verb == "GETNAME" && len(rest) == 0:
		s.out.text(s.name)
	case verb == "ID" && len(rest) == 0:
		s.out.integer(s.id)
	default:
		return errorf("unknown subcommand or wrong number of arguments for CLIENT %.40q", r.args[0])
	}
	return nil
}
