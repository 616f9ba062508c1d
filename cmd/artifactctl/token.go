package main

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

func tokenCommand() *cli.Command {
	return &cli.Command{
		Name:  "token",
		Usage: "make, list and revoke a cluster's tokens",
		Subcommands: []*cli.Command{{
			Name: "create", Usage: "make a token, and print its secret this once", ArgsUsage: "NAME",
			Flags: []cli.Flag{
				repeatedFlag("role", "a `ROLE`: read (the default), write, execute or admin"),
				repeatedFlag("namespace", "reach only this `NAMESPACE`: codes, or one of objects, which may end in *"),
				repeatedFlag("scope", "a `SCOPE` in which its roles hold, which may end in *"),
				repeatedFlag("read-scope", "a `SCOPE` that it may only read, which may end in *"),
				&cli.StringFlag{Name: "expires", Value: "90d", Usage: "after a `DURATION` such as 12h or 30d, or never"},
			},
			Action: clientAction(1, createToken),
		}, {
			Name: "ls", Aliases: []string{"list"}, Usage: "list the tokens", Action: clientAction(0, listTokens),
		}, {
			Name: "revoke", Usage: "remove a token from every node", ArgsUsage: "NAME", Action: clientAction(1, revokeToken),
		}},
	}
}

func createToken(inv *invocation, c *client.Client) error {
	lifetime, err := parseLifetime(inv.String("expires"))
	if err != nil {
		return err
	}
	grant := artifact.Grant{Name: inv.Args().First()}
	for role := range strings.SplitSeq(cmp.Or(strings.Join(inv.all("role"), ","), string(artifact.RoleRead)), ",") {
		grant.Roles = append(grant.Roles, artifact.Role(strings.TrimSpace(role)))
	}
	grant.Namespaces, grant.Scopes, grant.ReadScopes = inv.items("namespace"), inv.items("scope"), inv.items("read-scope")
	if err := storeapi.CheckScopePatterns(&grant); err != nil {
		return usageError{err}
	}
	secret, token, err := c.CreateToken(inv.ctx, grant, lifetime)
	if err != nil {
		return err
	}
	inv.printer.Say("token %s, expires %s; its secret cannot be shown again", token.Name, expiry(&token))
	result := struct {
		artifact.Token
		Secret string `json:"token"`
	}{token, secret}
	return inv.print(result, func(p *page) { p.line("%s", secret) })
}

// items returns the values of a repeated flag that each may be a list.
func (inv *invocation) items(flag string) (items []string) {
	for _, given := range inv.all(flag) {
		for item := range strings.SplitSeq(given, ",") {
			items = append(items, strings.TrimSpace(item))
		}
	}
	return items
}

// scopesOf gives the scopes in which a token's roles hold.
func scopesOf(token *artifact.Token) string {
	switch {
	case slices.Contains(token.Roles, artifact.RoleAdmin):
		return "*"
	case len(token.Scopes)+len(token.ReadScopes) == 0:
		return storeapi.DefaultScope.Name()
	}
	return list(token.Scopes)
}

// parseLifetime gives 0 only for "never".
func parseLifetime(text string) (time.Duration, error) {
	if text == "never" {
		return 0, nil
	}
	lifetime, err := parseDuration(text)
	if err != nil || lifetime < time.Second {
		return 0, usagef("--expires is a duration such as 12h or 30d, or never, not %q", text)
	}
	return lifetime, nil
}

func expiry(token *artifact.Token) string {
	switch {
	case token.Expires.IsZero():
		return "never"
	case token.Expired(time.Now()):
		return token.Expires.Format(time.RFC3339) + " (expired)"
	}
	return token.Expires.Format(time.RFC3339)
}

func listTokens(inv *invocation, c *client.Client) error {
	tokens, err := c.Tokens(inv.ctx)
	if err != nil {
		return err
	}
	return inv.print(tokens, func(p *page) {
		p.row("NAME", "ROLES", "NAMESPACES", "EXPIRES", "SCOPES", "READ SCOPES")
		for _, token := range tokens {
			p.row(token.Name, list(token.Roles), cmp.Or(strings.Join(token.Namespaces, ", "), "*"), expiry(&token), scopesOf(&token), list(token.ReadScopes))
		}
	})
}

func revokeToken(inv *invocation, c *client.Client) error {
	name := inv.Args().First()
	if name == "" {
		return usagef("this command needs a token's name")
	}
	if err := c.RevokeToken(inv.ctx, name); err != nil {
		return err
	}
	return inv.print(map[string]string{"revoked": name}, func(p *page) { p.line("revoked %s", name) })
}
