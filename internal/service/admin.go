package service

import (
	"context"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// An Admin operates the cluster.
type Admin struct {
	Codes
	Membership
	Operations
	service *Service
}

// Collect frees what nothing refers to, and has every reachable node give the
// space back. With compact they also rewrite their databases.
func (a Admin) Collect(ctx context.Context, compact bool) (freed artifact.Collection, err error) {
	if _, err := a.backend.write(ctx, &raftcmd.Collect{}, &freed); err != nil {
		return freed, err
	}
	freed.Problems = append(freed.Problems, a.Reclaim(ctx, compact)...)
	return freed, nil
}

// CreateToken adds a token.
func (a Admin) CreateToken(ctx context.Context, request artifact.TokenRequest) (token artifact.Token, err error) {
	if !a.service.gate.Required() { // or anyone could plant a token for the day when it is on
		return token, artifact.Refuse(artifact.Conflict, "authentication is off; start every node with ARTIFACTD_TOKEN first")
	}
	if err := storeapi.CheckTokenRequest(&request); err != nil {
		return token, err
	}
	_, err = a.backend.write(ctx, &raftcmd.CreateToken{TokenRequest: request}, &token)
	return token, err
}

// Tokens lists the tokens by name.
func (a Admin) Tokens(ctx context.Context) ([]artifact.Token, error) {
	return read(ctx, a.backend.Reader.View, storeapi.View.Tokens)
}

// RevokeToken removes a token, and returns once no node accepts it.
func (a Admin) RevokeToken(ctx context.Context, name string) (artifact.Revision, error) {
	if err := storeapi.CheckTokenName(name); err != nil {
		return 0, err
	}
	revision, err := a.backend.write(ctx, &raftcmd.RevokeToken{Name: name}, nil)
	if err != nil {
		return 0, err
	}
	return revision, a.service.node.Tokens.AwaitRevocation(ctx)
}

// AuditLog returns a page of the records whose serials are above after, oldest first.
func (a Admin) AuditLog(ctx context.Context, after uint64) ([]artifact.AuditRecord, error) {
	return read(ctx, a.backend.Reader.View, func(v storeapi.View) ([]artifact.AuditRecord, error) { return v.AuditLog(after), nil })
}
