package raftfsm

import (
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/store"
)

// CreateToken adds a token. Its value is an [artifact.Token].
type CreateToken struct{ artifact.TokenRequest }

func (*CreateToken) name() string                      { return "token-create" }
func (c *CreateToken) apply(tx *store.Tx) (any, error) { return tx.CreateToken(&c.TokenRequest) }

// RevokeToken removes a token.
type RevokeToken struct {
	Name string `json:"name"`
}

func (*RevokeToken) name() string                      { return "token-revoke" }
func (c *RevokeToken) apply(tx *store.Tx) (any, error) { return nil, tx.RevokeToken(c.Name) }

// Note puts in the audit log something that is no change to the store, such as a change of members.
type Note struct {
	Action  string `json:"action"`
	Subject string `json:"subject"`
}

func (*Note) name() string { return "note" }

func (c *Note) apply(tx *store.Tx) (any, error) {
	tx.Audit(store.AdminTrail, c.Action, c.Subject)
	return nil, nil
}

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
	subject() (store.Trail, string)
}

// applyAudited applies a command, and its audit record in the same change.
func applyAudited(command Command, tx *store.Tx) (any, error) {
	value, err := command.apply(tx)
	if c, ok := command.(audited); ok && err == nil && tx.Revised() {
		trail, subject := c.subject()
		tx.Audit(trail, command.name(), subject)
	}
	return value, err
}

func (c *CreateToken) subject() (store.Trail, string) {
	return store.AdminTrail, fmt.Sprintf("%s roles=%v namespaces=%s lifetime=%v",
		c.Name, c.Roles, listed(c.Namespaces, strconv.QuoteToASCII), time.Duration(c.Lifetime)*time.Second)
}

func (c *RevokeToken) subject() (store.Trail, string) { return store.AdminTrail, c.Name }

func (*Restore) subject() (store.Trail, string) { return store.AdminTrail, "the store's content" }

func (c *Publish) subject() (store.Trail, string) {
	return store.EntryTrail, fmt.Sprintf("%s name=%+q entries=%s", c.Code.Hash, c.Name,
		listed(c.Entries, func(e artifact.Entry) string { return e.ID().Short() }))
}

func (c *Reset) subject() (store.Trail, string) {
	return store.EntryTrail, fmt.Sprintf("%s all=%t", c.Code, c.All)
}

func (c *Invalidate) subject() (store.Trail, string) {
	return store.EntryTrail, listed(c.Roots, func(e artifact.Edge) string { return fmt.Sprintf("%s:%+.100q", e.Kind, e.To) })
}

func (c *Expire) subject() (store.Trail, string) { return store.EntryTrail, "age=" + c.Age.String() }

func (c *SetStrategy) subject() (store.Trail, string) {
	text, _ := json.Marshal(c.Strategy) // it was decoded from JSON
	return store.EntryTrail, fmt.Sprintf("%s %s", c.Code, text)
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
