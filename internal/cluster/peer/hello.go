package peer

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/artifactd/artifactd/internal/cluster/tasks"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A Greeting is what a node tells anyone about itself.
type Greeting struct {
	Member
	Cluster string `json:"cluster"` // empty if it has no state
	Expect  int    `json:"expect"`  // how many nodes it waits for before it forms a cluster
	Alone   bool   `json:"alone"`   // it has nobody to join, so without state it is about to form a cluster

	Version     storeapi.Version `json:"version"` // the latest that it speaks
	Incarnation string           `json:"incarnation"`
}

func (n *Network) serveHello(*http.Request) (Greeting, error) {
	return Greeting{
		Member: n.Self(), Cluster: n.own.ClusterID(), Expect: n.config.Expect, Alone: n.config.Alone,
		Version: storeapi.Latest, Incarnation: n.own.Incarnation(),
	}, nil
}

// Hello asks the node at an address who it is.
func (n *Network) Hello(ctx context.Context, address string) (Greeting, error) {
	ctx, cancel := context.WithTimeout(ctx, HelloWait)
	defer cancel()
	request, err := n.NewRequest(ctx, Member{Address: address}, http.MethodGet, "hello", nil)
	if err != nil {
		return Greeting{}, err
	}
	return Exchange[Greeting](n, request)
}

// WhileAlive returns a context that ends when m stops answering. It bounds work of unknown length.
func (n *Network) WhileAlive(ctx context.Context, m Member) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for m.ID != n.Self().ID && tasks.Sleep(ctx, time.Second) {
			if _, err := n.Hello(ctx, m.Address); err != nil {
				cancel(errors.New("it has stopped answering"))
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
