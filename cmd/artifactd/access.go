package main

import (
	"strings"
	"unicode"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/internal/access/certs"
	"github.com/artifactd/artifactd/internal/daemon/node"
	"github.com/artifactd/artifactd/internal/format/textfile"
)

// strongToken is the length below which an admin token draws a warning.
const strongToken = 16

func accessFlags() []cli.Flag {
	return []cli.Flag{
		text("token", "", "ask for tokens, and make `SECRET` the admin token; other users can see a flag, so prefer the variable"),
		text("token-file", "", "read --token from `FILE`"),
		text("second-token", "", "also accept `SECRET` as the admin token, while that is being changed"),
		&cli.BoolFlag{Name: "allow-unauthenticated", EnvVars: variable("allow-unauthenticated"), Usage: "listen beyond loopback without a token"},
		&cli.StringSliceFlag{Name: "allow-host", EnvVars: variable("allow-host"), Usage: "without a token, also answer to these host `NAME[,...]`"},
		text("tls-cert", "", "use TLS on every port, with the PEM certificate in `FILE`; a new one is picked up by itself"),
		text("tls-key", "", "the `FILE` with the certificate's key"),
		text("tls-ca", "", "the `FILE` of authorities that sign nodes' certificates (default: all nodes have the same one)"),
	}
}

// configureAccess reads the token and TLS flags. config.Logger must be set.
func configureAccess(c *cli.Context, config *node.Config) (err error) {
	config.AllowUnauthenticated, config.Access.Hosts = c.Bool("allow-unauthenticated"), c.StringSlice("allow-host")
	config.Access.Token, err = adminToken(c)
	if err != nil {
		return err
	}
	config.Access.SecondToken, err = cleanSecret("--second-token", c.String("second-token"))
	if err != nil {
		return err
	}
	switch token := config.Access.Token; {
	case token == "" && (c.IsSet("token") || c.IsSet("token-file")):
		return usage("--token or --token-file is given, but empty")
	case token == "" && config.Access.SecondToken != "":
		return usage("--second-token needs --token")
	case token != "" && len(token) < strongToken:
		config.Logger.Warn("the admin token is short enough to be guessed; make one with `openssl rand -hex 32`")
	}
	files := certs.Files{Cert: c.String("tls-cert"), Key: c.String("tls-key"), CA: c.String("tls-ca")}
	if files == (certs.Files{}) {
		return nil
	}
	if files.Cert == "" || files.Key == "" {
		return usage("TLS needs both --tls-cert and --tls-key")
	}
	config.TLS, err = certs.Open(files, config.Logger)
	if err != nil {
		return usage("%v", err)
	}
	return nil
}

func adminToken(c *cli.Context) (string, error) {
	path := c.String("token-file")
	if path == "" {
		return cleanSecret("--token", c.String("token"))
	}
	if c.String("token") != "" {
		return "", usage("give --token or --token-file, not both")
	}
	content, err := textfile.ReadFile(path)
	if err != nil {
		return "", usage("--token-file: %v", err)
	}
	if len(content) == 0 {
		return "", usage("--token-file %s is empty", path)
	}
	return cleanSecret("--token-file", string(content))
}

// cleanSecret drops what an editor adds around a secret. Its errors never quote it.
func cleanSecret(flag, given string) (string, error) {
	secret := strings.TrimSpace(strings.TrimPrefix(given, "\ufeff"))
	if secret == "" && given != "" || strings.ContainsFunc(secret, unicode.IsControl) {
		return "", usage("%s must be one line of text that is not blank", flag)
	}
	return secret, nil
}
