package raftcmd

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// ApplyAudited is [Apply], and adds the command's audit record in the same change.
func ApplyAudited(command Command, tx storeapi.Tx) (any, error) {
	value, err := command.apply(tx)
	if c, isAudited := command.(audited); isAudited && err == nil && tx.Revised() {
		trail, subject := c.subject()
		tx.Audit(trail, command.name(), subject)
	}
	return value, err
}

// WithActor adds the caller to an encoded command, if the command is audited or stores an object.
func WithActor(data []byte, command Command, actor artifact.Actor) []byte {
	switch command.(type) {
	case audited, *Note:
	case *PutObject, *SetObject:
		actor.Address = "" // an object records only the token
	default:
		return data
	}
	if actor == (artifact.Actor{}) {
		return data
	}
	text, _ := json.Marshal(actor) // strings always encode
	return appendField(data, actorField, text, nil)
}

// An audited command is recorded in the audit log whenever it has an effect. Its
// subject is quoted as ASCII, since %q depends on the Go release and replicas must agree.
type audited interface {
	subject() (storeapi.Trail, string)
}

func (c *CreateToken) subject() (storeapi.Trail, string) {
	subject := fmt.Sprintf("%s roles=%v namespaces=%s lifetime=%v",
		c.Name, c.Roles, listed(c.Namespaces, strconv.QuoteToASCII), time.Duration(c.Lifetime)*time.Second)
	if len(c.Scopes)+len(c.ReadScopes) > 0 {
		subject += fmt.Sprintf(" scopes=%s read-scopes=%s", listed(c.Scopes, strconv.QuoteToASCII), listed(c.ReadScopes, strconv.QuoteToASCII))
	}
	return storeapi.AdminTrail, subject
}

func (c *RevokeToken) subject() (storeapi.Trail, string) { return storeapi.AdminTrail, c.Name }

func (*Restore) subject() (storeapi.Trail, string) { return storeapi.AdminTrail, "the store's content" }

func (c *Publish) subject() (storeapi.Trail, string) {
	return storeapi.EntryTrail, fmt.Sprintf("%s name=%+q entries=%s", c.Code.Hash, c.Name,
		listed(c.Entries, func(e artifact.Entry) string { return e.ID().Short() }))
}

func (c *Tag) subject() (storeapi.Trail, string) {
	return storeapi.EntryTrail, fmt.Sprintf("%s name=%+q", c.Code, c.Name)
}

func (c *Untag) subject() (storeapi.Trail, string) {
	return storeapi.EntryTrail, fmt.Sprintf("name=%+q", c.Name)
}

func (c *Rollback) subject() (storeapi.Trail, string) {
	return storeapi.EntryTrail, fmt.Sprintf("name=%+q", c.Name)
}

func (c *Remove) subject() (storeapi.Trail, string) {
	return storeapi.EntryTrail, fmt.Sprintf("%s force=%t", c.Code, c.Force)
}

func (c *Reset) subject() (storeapi.Trail, string) {
	return storeapi.EntryTrail, fmt.Sprintf("%s all=%t", c.Code, c.All)
}

func (c *ResetEntries) subject() (storeapi.Trail, string) {
	return storeapi.EntryTrail, fmt.Sprintf("job=%+q label=%+q", c.Job, c.Label)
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
