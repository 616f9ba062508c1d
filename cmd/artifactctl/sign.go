package main

import (
	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
	"github.com/artifactd/artifactd/internal/format/signing"
)

func keyCommand() *cli.Command {
	return &cli.Command{
		Name:  "key",
		Usage: "make keys for --sign-key and --trusted-keys",
		Subcommands: []*cli.Command{{
			Name: "create", Usage: "write a private key to a new file, and print its public key", ArgsUsage: "FILE",
			Action: action(1, func(inv *invocation) error {
				key, err := signing.CreateKeyFile(inv.Args().First())
				return printKey(inv, signing.Keys{Private: key}, err)
			}),
		}, {
			Name: "show", Usage: "print the public key of a private key", ArgsUsage: "FILE",
			Action: action(1, func(inv *invocation) error {
				key, err := signing.ReadKeyFile(inv.Args().First())
				return printKey(inv, signing.Keys{Private: key}, err)
			}),
		}},
	}
}

func printKey(inv *invocation, keys signing.Keys, err error) error {
	if err != nil {
		return err
	}
	return inv.print(map[string]string{"public_key": keys.Public()}, func(p *page) { p.line("%s", keys.Public()) })
}

func signCommand() *cli.Command {
	return &cli.Command{
		Name:        "sign",
		Usage:       "sign a stored code, its entries and the name that you give",
		ArgsUsage:   "CODE|LABEL",
		Description: "It signs with --sign-key. With --trusted-keys, it signs only what one of them has signed.",
		Flags: []cli.Flag{
			repeatedFlag("entry", "of the entries, sign only the one whose ID starts with `ID`"),
			&cli.BoolFlag{Name: "untrusted", Usage: "also sign what no trusted key has signed", DisableDefaultText: true},
		},
		Action: storeAction(1, sign),
	}
}

func sign(inv *invocation, s *ctl.Session) error {
	if !s.Keys.Signs() {
		return usagef("this command needs a key in --sign-key or ARTIFACT_SIGN_KEY")
	}
	report, err := s.Sign(inv.ctx, inv.Args().First(), ctl.SignOptions{Entries: inv.all("entry"), Untrusted: inv.Bool("untrusted")})
	if err != nil {
		return err
	}
	return inv.print(report, func(p *page) {
		p.line("signed %s with %s", entries(len(report.Entries)), report.Key)
		p.rowIfSet("  name", report.Name)
		for _, code := range report.Codes {
			p.row("  code", code.Short())
		}
		for _, id := range report.Entries {
			p.row("  entry", id.Short())
		}
	})
}

// A signedBy says who has signed something, and why the session's trusted keys would refuse it.
type signedBy struct {
	SignedBy  []string `json:"signed_by,omitempty"` // the keys whose signatures match
	Untrusted string   `json:"untrusted,omitempty"`
}

func describeSignatures(keys signing.Keys, m signing.Message, signatures []artifact.Signature) signedBy {
	by := signedBy{SignedBy: m.Signers(signatures)}
	if err := keys.Check(m, signatures); err != nil {
		by.Untrusted = err.Error()
	}
	return by
}

// describeSignatures leaves out a job's code and names, which no worker relies on.
func (c *shownCode) describeSignatures(keys signing.Keys) {
	if ctl.IsJobLanguage(c.Code.Language) {
		return
	}
	c.signedBy, c.NamesSigned = describeSignatures(keys, signing.CodeMessage(&c.Code), c.Code.Signatures), map[string]signedBy{}
	for _, name := range c.Names {
		if signatures := c.NameSignatures[name]; len(signatures) > 0 || keys.Checks() {
			c.NamesSigned[name] = describeSignatures(keys, signing.NameMessage(name, c.Code.Hash), signatures)
		}
	}
}

// signatures writes rows whose titles start with prefix.
func (p *page) signatures(prefix string, by signedBy) {
	for _, key := range by.SignedBy {
		p.row(prefix+"signed by", key)
	}
	p.rowIfSet(prefix+"not trusted", by.Untrusted)
}
