package redis

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/access"
)

// maxArgumentsBeforeAuth is how many arguments a command may have before the client has shown a token.
const maxArgumentsBeforeAuth = 8

// Commands lists the names of the commands.
func Commands() []string { return slices.Sorted(maps.Keys(commands)) }

// auth answers AUTH [USER] TOKEN.
func (s *session) auth(r *request) error {
	err := s.logIn(strings.Join(r.args[:len(r.args)-1], ""), r.args[len(r.args)-1])
	if err == nil {
		s.out.ok()
	}
	return err
}

// logIn sets the token for the commands that follow. A token that cannot be checked
// for lack of a quorum is accepted, since each command checks it again.
// A user of the form scopes=OWN[,SHARED...] names their scopes, and any other is ignored.
func (s *session) logIn(user, secret string) error {
	var scopes []string
	if list, named := strings.CutPrefix(user, "scopes="); named {
		scopes = []string{list}
	}
	_, err := s.Gate.Authenticate(access.AskScopes(s.ctx, scopes...), secret, "")
	if err != nil && !errors.Is(err, artifact.Unavailable) {
		return replyError("WRONGPASS " + err.Error())
	}
	s.secret, s.scopes = secret, scopes
	s.authTimer.Stop()
	return nil
}

// needsToken reports whether the client has yet to show a token that it needs.
func (s *session) needsToken() bool { return s.secret == "" && s.Gate.Required() }

// admit checks the token for a command, and counts it as in flight until it has been answered.
// If the node is unavailable or overloaded, a read is answered as a miss.
func (s *session) admit(c command) error {
	if c.access == handshake {
		if s.needsToken() && s.in.left > maxArgumentsBeforeAuth {
			return errSyntax
		}
		return nil
	}
	ctx, err := s.Gate.Authenticate(access.AskScopes(s.ctx, s.scopes...), s.secret, "")
	if err == nil && c.access == reads {
		s.reader, err = s.Service.ObjectReader(ctx, s.namespace)
	} else if err == nil && c.access == writes {
		s.writer, err = s.Service.ObjectWriter(ctx, s.namespace)
	}
	if err == nil && c.access != none {
		err = s.Limiter.Enter(s.tcp, c.value != 0)
	}
	s.refusal = err
	switch {
	case err == nil:
		return nil
	case !errors.Is(err, artifact.Unavailable):
		s.closing = !s.needsToken() && errors.Is(err, artifact.Unauthorized)
		return replyError("NOAUTH " + err.Error()) // NOPERM would end the job of an Inductor that may only read
	case c.access == writes:
		return notWritten(err)
	}
	return nil
}
