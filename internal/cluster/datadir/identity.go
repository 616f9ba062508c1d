package datadir

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/cluster/peer"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
)

const (
	identityName   = "node.json"
	identityFormat = 1
)

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:-]{0,127}$`)

// An Identity is what a node knows of itself.
type Identity struct {
	// Member is the node's ID, a slash, and a token that lasts as long as its
	// disk. To Raft, a node that has lost its disk and its votes is another node.
	Member   raft.ServerID `json:"member"`
	Cluster  string        `json:"cluster"`  // empty until it has found or formed one
	Joined   bool          `json:"joined"`   // it has been a member, so it stays out if removed
	Promoted bool          `json:"promoted"` // it has been a voter
	Peers    []string      `json:"peers"`    // where the other members were last seen
}

func newMemberID(name string) raft.ServerID {
	return raft.ServerID(name + "/" + storeapi.NewID().String()[16:])
}

// An IdentityFile keeps an Identity on the disk. It is safe for concurrent use.
type IdentityFile struct {
	path string

	writing sync.Mutex
	mu      sync.RWMutex
	value   Identity
}

func openIdentity(config Config) (*IdentityFile, error) {
	f := &IdentityFile{path: filepath.Join(config.Dir, identityName)}
	err := disk.ReadRecord(f.path, identityFormat, &f.value)
	if name := (peer.Member{ID: f.value.Member}).Name(); err == nil && config.ID != "" && config.ID != name {
		return nil, fmt.Errorf("%s belongs to node %s, not %s", config.Dir, name, config.ID)
	}
	if !errors.Is(err, os.ErrNotExist) {
		return f, err
	}
	if disk.Exists(filepath.Join(config.Dir, raftDir)) {
		return nil, fmt.Errorf("%s is missing: %w", f.path, disk.ErrDamaged)
	}
	if disk.Exists(filepath.Join(config.Dir, storeapi.DatabaseFile)) {
		return nil, fmt.Errorf("%s holds an embedded store: give the node a folder of its own, and move the content with backup and restore", config.Dir)
	}
	name := config.ID
	if name == "" {
		name = defaultName(config.Address)
	}
	if !validName.MatchString(name) {
		return nil, fmt.Errorf("node ID %.200q must be up to 128 letters, digits, dots, colons, dashes and underscores", name)
	}
	return f, f.Update(func(id *Identity) { id.Member = newMemberID(name) })
}

func defaultName(address string) string {
	host, _ := os.Hostname()
	if !validName.MatchString(host) {
		host = "node"
	}
	_, port, _ := net.SplitHostPort(address)
	return host + "-" + port
}

// Get returns the identity.
func (f *IdentityFile) Get() Identity {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.value
}

// Update changes the identity, once the change is on the disk.
func (f *IdentityFile) Update(change func(*Identity)) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	value := f.Get()
	change(&value)
	if err := disk.WriteRecord("identity", f.path, identityFormat, value); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.value = value
	return nil
}
