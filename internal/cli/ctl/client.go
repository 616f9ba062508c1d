package ctl

import (
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/format/textfile"
)

func newClient(opts Options) (*client.Client, error) {
	token := strings.TrimSpace(strings.TrimPrefix(opts.Token, "\ufeff"))
	if strings.ContainsFunc(token, unicode.IsControl) {
		return nil, errors.New("the token in --token or ARTIFACT_TOKEN must be one line of text")
	}
	options := []client.Option{client.WithToken(token)}
	if opts.CA != "" {
		content, err := textfile.ReadFile(opts.CA)
		if err != nil {
			return nil, fmt.Errorf("--ca or ARTIFACT_CA: %w", err)
		}
		authorities := x509.NewCertPool()
		if !authorities.AppendCertsFromPEM(content) {
			return nil, fmt.Errorf("--ca or ARTIFACT_CA: %s has no PEM certificate", opts.CA)
		}
		options = append(options, client.WithAuthorities(authorities))
	}
	return client.New(opts.Servers, options...)
}
