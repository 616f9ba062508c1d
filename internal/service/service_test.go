package service

import (
	"context"
	"errors"
	"testing"

	"github.com/artifactd/artifactd/artifact"
)

func refusalOf[H any](role func(context.Context) (H, error)) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := role(ctx)
		return err
	}
}

func TestAProtocolThatForgetsToAuthenticateGetsNoHandle(t *testing.T) {
	s := Service{codes: NewCodes(Backend{})}
	for name, ask := range map[string]func(context.Context) error{
		"Observer":     refusalOf(s.Observer),
		"Monitor":      refusalOf(s.Monitor),
		"CodeReader":   refusalOf(s.CodeReader),
		"Inspector":    refusalOf(s.Inspector),
		"CodeWriter":   refusalOf(s.CodeWriter),
		"Executor":     refusalOf(s.Executor),
		"Admin":        refusalOf(s.Admin),
		"ObjectReader": refusalOf(func(ctx context.Context) (ObjectReader, error) { return s.ObjectReader(ctx, "n") }),
		"ObjectWriter": refusalOf(func(ctx context.Context) (ObjectWriter, error) { return s.ObjectWriter(ctx, "n") }),
		"Watcher":      refusalOf(func(ctx context.Context) (Watcher, error) { return s.Watcher(ctx, 0) }),
	} {
		if err := ask(t.Context()); !errors.Is(err, artifact.Unauthorized) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
