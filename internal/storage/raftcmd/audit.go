package raftcmd

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Sign adds who asked for it to an encoded command, if the audit log will say so.
func Sign(data []byte, command Command, actor artifact.Actor) []byte {
	_, isNote := command.(*Note)
	if _, isAudited := command.(audited); !isNote && !isAudited || actor == (artifact.Actor{}) {
		return data
	}
	text, _ := json.Marshal(actor) // strings always encode
	return appendField(data, actorField, text, nil)
}

// An audited command is recorded in the audit log whenever it has an effect. Its
// subject quotes in ASCII, since what counts as printable changes with the Go release.
type audited interface {
	subject() (storeapi.Trail, string)
}

// Describe gives the audit record for a command that has had an effect, if it needs one.
func Describe(command Command) (trail storeapi.Trail, action, subject string, needed bool) {
	c, needed := command.(audited)
	if needed {
		trail, subject = c.subject()
	}
	return trail, command.name(), subject, needed
}

func (c *CreateToken) subject() (storeapi.Trail, string) {
	return storeapi.AdminTrail, fmt.Sprintf("%s roles=%v namespaces=%s lifetime=%v",
		c.Name, c.Roles, listed(c.Namespaces, strconv.QuoteToASCII), time.Duration(c.Lifetime)*time.Second)
}

func (c *RevokeToken) subject() (storeapi.Trail, string) { return storeapi.AdminTrail, c.Name }

func (*Restore) subject() (storeapi.Trail, string) { return storeapi.AdminTrail, "the store's content" }

func (c *Publish) subject() (storeapi.Trail, string) {
	return storeapi.EntryTrail, fmt.Sprintf("%s name=%+q entries=%s", c.Code.Hash, c.Name,
		listed(c.Entries, func(e artifact.Entry) string { return e.ID().Short() }))
}

func (c *Reset) subject() (storeapi.Trail, string) {
	return storeapi.EntryTrail, fmt.Sprintf("%s all=%t", c.Code, c.All)
}

func (c *Invalidate) subject() (storeapi.Trail, string) {
	return storeapi.EntryTrail, listed(c.Roots, func(e artifact.Edge) string { return fmt.Sprintf("%s:%+.100q", e.Kind, e.To) })
}

func (c *Expire) subject() (storeapi.Trail, string) {
	return storeapi.EntryTrail, "age=" + c.Age.String()
}

func (c *SetStrategy) subject() (storeapi.Trail, string) {
	text, _ := json.Marshal(c.Strategy) // it was decoded from JSON
	return storeapi.EntryTrail, fmt.Sprintf("%s %s", c.Code, text)
}

// listed describes the first few items, which keeps a record small.
func listed[T any](items []T, describe func(T) string) string {
	const most = 8
	var texts []string
	for _, item := range items[:min(len(items), most)] {
		texts = append(texts, describe(item))
	}
	if len(items) > most {
		texts = append(texts, fmt.Sprintf("and %d more", len(items)-most))
	}
	return fmt.Sprint(texts)
}
