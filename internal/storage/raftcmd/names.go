package raftcmd

import (
	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Tag points a name at a stored code. Its value is an [artifact.Move].
type Tag struct {
	Name string          `json:"name"`
	Code artifact.Digest `json:"code"`
}

func (*Tag) name() string                        { return "tag" }
func (c *Tag) apply(tx storeapi.Tx) (any, error) { return tx.Tag(c.Name, c.Code) }

// Untag deletes a name with its history. Its value is an [artifact.Fallout].
type Untag struct {
	Name string `json:"name"`
}

func (*Untag) name() string                        { return "untag" }
func (c *Untag) apply(tx storeapi.Tx) (any, error) { return tx.Untag(c.Name) }

// Rollback points a name at the code before, if From is zero or its present code. Its value is an [artifact.Move].
type Rollback struct {
	Name string          `json:"name"`
	From artifact.Digest `json:"from,omitzero"`
}

func (*Rollback) name() string                        { return "rollback" }
func (c *Rollback) apply(tx storeapi.Tx) (any, error) { return tx.Rollback(c.Name, c.From) }

// Remove deletes a code, with its names and entries. Its value is an [artifact.Removal].
type Remove struct {
	Code  artifact.Digest `json:"code"`
	Force bool            `json:"force,omitzero"`
}

func (*Remove) name() string                        { return "remove-code" }
func (c *Remove) apply(tx storeapi.Tx) (any, error) { return tx.Remove(c.Code, c.Force) }
