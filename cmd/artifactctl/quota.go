package main

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
	"github.com/artifactd/artifactd/internal/format/bytesize"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

func quotaCommand() *cli.Command {
	return &cli.Command{
		Name: "quota", Usage: "limit the space of a scope or a namespace, or list the limits", ArgsUsage: "[SCOPE|NAMESPACE SIZE|none]",
		Description: "A bare name limits both the scope of that name, and the namespace of that name in --scope. " +
			"scope:NAME or namespace:NAME limits only one. A scope that ends in * stands for all that start so, together.",
		Action: func(c *cli.Context) error {
			if c.NArg() == 0 {
				return storeAction(0, listQuotas)(c)
			}
			return action(2, setQuota)(c)
		},
	}
}

func setQuota(inv *invocation) error {
	limit, err := parseLimit(inv.Args().Get(1))
	if err != nil {
		return err
	}
	quotas, err := quotasNamed(inv.Args().First(), limit)
	if err != nil {
		return usageError{err}
	}
	return inv.withSession(func(s *ctl.Session) error {
		if err := s.Store.SetQuotas(inv.ctx, quotas); err != nil {
			return err
		}
		return listQuotas(inv, s)
	})
}

// parseLimit gives 0 only for "none".
func parseLimit(text string) (int64, error) {
	if text == "none" {
		return 0, nil
	}
	size, err := bytesize.Parse(text)
	if err != nil || size == 0 || size > math.MaxInt64 {
		return 0, usagef("a quota is a size above 0 such as 20GiB, or none, not %q", text)
	}
	return int64(size), nil
}

// quotasNamed returns a quota for each thing that a name can stand for. It does not ask
// the store which of them exists, so a script means the same before and after the first write.
func quotasNamed(name string, limit int64) (quotas []artifact.Quota, err error) {
	scope, onlyScope := strings.CutPrefix(name, "scope:")
	namespace, onlyNamespace := strings.CutPrefix(name, "namespace:")
	if scope == "" || namespace == "" || strings.HasPrefix(name, artifact.SecretPrefix) {
		return nil, usagef("this command needs the name of a scope or a namespace")
	}
	if !onlyNamespace {
		q := artifact.Quota{Scope: scope, Limit: limit}
		if err = storeapi.CheckQuotas([]artifact.Quota{q}); err == nil {
			quotas = append(quotas, q)
		}
	}
	if onlyNamespace || !onlyScope && !strings.HasSuffix(name, "*") {
		if err = storeapi.CheckQuotas([]artifact.Quota{{Scope: "any", Namespace: namespace}}); err == nil {
			quotas = append(quotas, artifact.Quota{Namespace: namespace, Limit: limit})
		}
	}
	if len(quotas) == 0 {
		return nil, err
	}
	return quotas, nil
}

func listQuotas(inv *invocation, s *ctl.Session) error {
	quotas, err := s.Store.Quotas(inv.ctx)
	if err != nil {
		return err
	}
	return inv.print(quotas, func(p *page) { printQuotas(p, quotas) })
}

func printQuotas(p *page, quotas []artifact.Quota) {
	if len(quotas) == 0 {
		p.line("no quota is set")
		return
	}
	p.row("QUOTA", "SCOPE", "NAMESPACE", "USED")
	for _, q := range quotas {
		used := fmt.Sprintf("%s (%.0f%%)", byteSize(q.Used), 100*float64(q.Used)/float64(q.Limit))
		p.row(byteSize(q.Limit), q.Scope, cmp.Or(q.Namespace, "(all)"), used)
	}
}
