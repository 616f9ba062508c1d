package raftcmd

import (
	"fmt"
	"time"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// SetQuotas sets quotas, and removes those whose limit is 0.
type SetQuotas struct {
	Quotas []artifact.Quota `json:"quotas"`
}

func (*SetQuotas) name() string                        { return "set-quotas" }
func (c *SetQuotas) apply(tx storeapi.Tx) (any, error) { return nil, tx.SetQuotas(c.Quotas) }

func (c *SetQuotas) subject() (storeapi.Trail, string) {
	return storeapi.AdminTrail, listed(c.Quotas, func(q artifact.Quota) string {
		return fmt.Sprintf("scope=%s namespace=%+q limit=%d", q.Scope, q.Namespace, q.Limit)
	})
}

// EvictOverQuota evicts a batch from those who are over their quotas. Its value is the number evicted.
type EvictOverQuota struct{}

func (*EvictOverQuota) name() string                      { return "evict-over-quota" }
func (*EvictOverQuota) apply(tx storeapi.Tx) (any, error) { return tx.EvictOverQuota() }

// Purge removes one page of what a token has written. Its value is that page, an [artifact.Writes].
type Purge struct{ storeapi.Purge }

func (*Purge) name() string                        { return "purge" }
func (c *Purge) apply(tx storeapi.Tx) (any, error) { return tx.Purge(&c.Purge) }

func (c *Purge) subject() (storeapi.Trail, string) {
	return storeapi.AdminTrail, fmt.Sprintf("%s since=%s", c.Token, time.Unix(c.Since, 0).UTC().Format(time.RFC3339))
}
