package redis

import (
	"errors"
	"maps"
	"slices"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
)

// maxGreeting is how many arguments a command may have before the client has shown a token.
const maxGreeting = 8

// Commands lists the names of the commands.
func Commands() []string { return slices.Sorted(maps.Keys(commands)) }

// auth answers AUTH [USER] TOKEN.
func (s *session) auth(r *request) error {
	err := s.logIn(r.args[len(r.args)-1])
	if err == nil {
		s.out.ok()
	}
	return err
}

// logIn sets the token for the commands that follow. One that cannot be checked
// for lack of a quorum is taken for now, since each command checks it again.
func (s *session) logIn(secret string) error {
	_, err := s.Gate.Check(s.ctx, secret, access.Need{Role: artifact.RoleRead, Namespace: access.SomeNamespace})
	if errors.Is(err, artifact.Unauthorized) {
		return replyError("WRONGPASS " + err.Error())
	}
	s.secret = secret
	s.greeting.Stop()
	return nil
}

// stranger reports whether the client has yet to show a token that it needs.
func (s *session) stranger() bool { return s.secret == "" && s.Gate.Required() }

// admit checks the token for a command, and counts it as in flight until it has been answered.
// A read that cannot be let in for now goes ahead as a miss.
func (s *session) admit(c command) (err error) {
	need := access.Need{Role: artifact.RoleRead, Namespace: s.namespace}
	switch c.access {
	case greets:
		if s.stranger() && s.in.left > maxGreeting {
			return errSyntax
		}
		return nil
	case none:
		need.Namespace = access.SomeNamespace
	case reads:
	default:
		need.Role = artifact.RoleWrite
	}
	if _, err = s.Gate.Check(s.ctx, s.secret, need); err == nil && c.access != none {
		err = s.Limiter.Enter(s.peer, c.value != 0)
	}
	switch s.shutOut = err; {
	case err == nil:
		return nil
	case !errors.Is(err, artifact.Unavailable):
		s.closing = !s.stranger() && errors.Is(err, artifact.Unauthorized)
		return replyError("NOAUTH " + err.Error()) // NOPERM would end the job of an Inductor that may only read
	case need.Role == artifact.RoleWrite:
		return notWritten(err)
	}
	return nil
}
