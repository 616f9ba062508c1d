package folders

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/artifactd/artifactd/artifact"
)

// The store's limits on an origin.
const (
	maxLabel  = 255
	maxReason = 1024
	maxTraits = 32
	maxTrait  = 64
	maxValue  = 512
)

// maxCompared is how many recent snapshots of the same name are compared to explain a miss.
const maxCompared = 20

// origin describes a snapshot for people.
func (f *share) origin(made versions) artifact.Origin {
	host, _ := os.Hostname()
	return artifact.Origin{
		Job: shorten(f.config.Job, maxLabel), Label: f.key.label(), Host: shorten(host, maxLabel),
		Traits: f.key.describe(made), Reason: shorten(f.missReason, maxReason),
	}
}

// describe returns the key's parts as the traits of an origin.
func (k key) describe(made versions) map[string]string {
	all, traits := made.with(k.traits), map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if len(traits) < maxTraits && name != "" {
			traits[shorten(name, maxTrait)] = shorten(all[name], maxValue)
		}
	}
	return traits
}

func plainText(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

func shorten(text string, limit int) string {
	text = plainText(text)
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

// explainMiss says why a state has no snapshot for this worker.
func (f *share) explainMiss(ctx context.Context, state *artifact.State) (artifact.MissCause, string) {
	if other := headOf(state, nil); other != nil {
		return artifact.MissBackend, strings.Join(differences(compilersOf(other), f.key.compilers), "; ")
	}
	if count := len(state.Entries); count > 0 {
		return artifact.MissInvalidated, "its snapshot was " + state.Entries[count-1].Cause
	}
	others, _ := ask(ctx, f.Sharer, func(ctx context.Context, store Store) ([]artifact.Record, error) { // an older store cannot tell
		return store.Entries(ctx, artifact.OriginFilter{Label: f.key.label()}, maxCompared)
	})
	var nearest []string
	for i := range others {
		found := differences(others[i].Origin.Traits, f.key.describe(f.key.compilers))
		if len(found) > 0 && (nearest == nil || len(found) < len(nearest)) {
			nearest = found
		}
	}
	if nearest != nil {
		return artifact.MissTarget, strings.Join(nearest, "; ")
	}
	if f.config.Keys.Checks() {
		return artifact.MissAbsent, "no snapshot has been signed by a trusted key"
	}
	return artifact.MissAbsent, "no snapshot has been published"
}

func differences(theirs, ours versions) (found []string) {
	for _, name := range slices.Sorted(maps.Keys(theirs.with(ours))) {
		had, have := theirs[name], ours[name]
		if had == have || isCompiler(name) && (had == "" || have == "") {
			continue
		}
		if name == cpuTrait {
			had, have = without(had, have), without(have, had)
		}
		found = append(found, fmt.Sprintf("published with %s %s, you have %s", name, cmp.Or(had, "none"), cmp.Or(have, "none")))
	}
	return found
}

// without returns the words of a list that another lacks.
func without(list, other string) string {
	others := strings.Fields(other)
	return strings.Join(slices.DeleteFunc(strings.Fields(list), func(word string) bool { return slices.Contains(others, word) }), " ")
}
