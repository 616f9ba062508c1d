package raftfsm_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/testing/property"
)

// Clients retry for up to two minutes, and each try is held for any length of time before it is proposed.
func TestARequestIsAppliedAtMostOnceHoweverLongATryIsHeld(t *testing.T) {
	type try struct {
		request int
		arrived storeapi.Period
		at      time.Time
	}
	dir := t.TempDir()
	property.Check(t, func(t *rapid.T) {
		r, now, index := newReplica(t, dir), time.Unix(1e9, 0), 0
		defer r.store.Close()
		apply := func(request storeapi.ID, arrived storeapi.Period, command raftcmd.Command, payload storeapi.Payload) storeapi.Outcome {
			index++
			entry := logEntry(t, index, now, request, command, payload)
			entry.Data = raftcmd.WithArrival(entry.Data, arrived, r.store.Version())
			return r.Apply(entry).(storeapi.Outcome)
		}
		apply(storeapi.NewID(), 0, &raftcmd.Upgrade{Version: storeapi.Version2}, storeapi.Payload{})

		var held []try
		var began []time.Time // by request
		revisions := map[int]artifact.Revision{}
		id := func(request int) storeapi.ID { return storeapi.ID{1, byte(request), byte(request >> 8)} }
		pick := func(t *rapid.T) int {
			if len(held) == 0 {
				t.Skip()
			}
			return rapid.IntRange(0, len(held)-1).Draw(t, "try")
		}
		t.Repeat(map[string]func(*rapid.T){
			"send twice": func(*rapid.T) {
				first := try{len(began), r.store.Period(), now}
				held, began = append(held, first, first), append(began, now)
			},
			"retry": func(t *rapid.T) {
				if len(began) == 0 || now.Sub(began[len(began)-1]) > 2*time.Minute {
					t.Skip()
				}
				held = append(held, try{len(began) - 1, r.store.Period(), now})
			},
			"wait": func(t *rapid.T) {
				for range rapid.IntRange(1, 4).Draw(t, "prunes") {
					now = now.Add(rapid.SampledFrom([]time.Duration{time.Second, 119 * time.Second, 2 * time.Minute, time.Hour}).Draw(t, "wait"))
					apply(storeapi.NewID(), 0, &raftcmd.Prune{}, storeapi.Payload{})
				}
			},
			"renew": func(t *rapid.T) {
				h := &held[pick(t)]
				h.arrived = r.store.Renew(id(h.request), h.arrived)
			},
			"propose": func(t *rapid.T) {
				i := pick(t)
				h := held[i]
				held = append(held[:i], held[i+1:]...)
				command, payload := putOf("key", fmt.Append(nil, index))
				outcome := apply(id(h.request), h.arrived, command, payload)
				if err := outcome.Result(nil); err != nil {
					if !errors.Is(err, artifact.Unavailable) || now.Sub(h.at) < 2*time.Minute {
						t.Fatalf("a try that was held for %v gave %v", now.Sub(h.at), err)
					}
					return
				}
				if first, applied := revisions[h.request]; applied && first != outcome.Revision {
					t.Fatalf("request %d was applied at the revisions %d and %d", h.request, first, outcome.Revision)
				}
				revisions[h.request] = outcome.Revision
			},
		})
	})
}
