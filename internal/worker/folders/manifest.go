package folders

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/artifactd/artifactd/artifact"
)

const (
	// format is part of every key, so workers of two formats never meet.
	format      = 1
	maxManifest = 256 << 20
)

// errDamaged is matched by errors about a snapshot that no worker could restore.
var errDamaged = errors.New("the snapshot is unusable")

// A snapshot is a folder's content, and where the store has it. The zero value is an empty one.
type snapshot struct {
	tree      tree
	packs     []artifact.Blob
	locations map[artifact.Digest]location // of every file's content, unless that is empty
}

type location struct {
	Pack   int   `json:"pack,omitzero"`
	Offset int64 `json:"offset,omitzero"`
}

// A manifest is JSON lines: a header, and then one line for each node.
type (
	manifestHeader struct {
		Format int `json:"format"`
		Nodes  int `json:"nodes"`
	}
	manifestLine struct {
		Path rawText `json:"path"`
		node
		location
	}
)

// rawText is any bytes. Since JSON holds only UTF-8, it is written with the escapes of a URL.
type rawText string

func (t rawText) MarshalText() ([]byte, error) {
	return []byte(strings.ReplaceAll(url.PathEscape(string(t)), "%2F", "/")), nil
}

func (t *rawText) UnmarshalText(text []byte) error {
	plain, err := url.PathUnescape(string(text))
	*t = rawText(plain)
	return err
}

func (s *snapshot) manifest() []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text) // cannot fail on these types
	_ = encoder.Encode(manifestHeader{format, len(s.tree)})
	for _, name := range slices.Sorted(maps.Keys(s.tree)) {
		n := s.tree[name]
		_ = encoder.Encode(manifestLine{rawText(name), n, s.locations[n.Digest]})
	}
	return text.Bytes()
}

// parseManifest reads and checks the manifest of an entry with the given packs.
func parseManifest(text []byte, packs []artifact.Blob) (*snapshot, error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	var header manifestHeader
	if err := decoder.Decode(&header); err != nil {
		return nil, err
	}
	if header.Format != format {
		return nil, fmt.Errorf("its format %d is unknown", header.Format)
	}
	if header.Nodes > maxNodes {
		return nil, fmt.Errorf("it has over %d files", maxNodes)
	}
	s := &snapshot{tree: tree{}, packs: packs, locations: map[artifact.Digest]location{}}
	for range header.Nodes {
		var line manifestLine
		if err := decoder.Decode(&line); err != nil {
			return nil, err
		}
		if _, repeated := s.tree[string(line.Path)]; repeated {
			return nil, fmt.Errorf("it lists %.200q twice", line.Path)
		}
		s.tree[string(line.Path)] = line.node
		if line.Size <= 0 {
			continue
		}
		if line.Pack < 0 || line.Pack >= len(packs) || line.Offset < 0 || line.Offset > packs[line.Pack].Size-line.Size {
			return nil, fmt.Errorf("%.200q lies outside its pack", line.Path)
		}
		s.locations[line.Digest] = line.location
	}
	return s, s.tree.check()
}
