package cluster

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/artifactd/artifactd/internal/storage/storeapi"
	"github.com/artifactd/artifactd/internal/system/disk"
)

const (
	identityName   = "node.json"
	identityFormat = 1
)

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:-]{0,127}$`)

// An identity is what a node knows of itself.
type identity struct {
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

type identityFile struct {
	path         string
	incarnations *incarnationFile

	writing sync.Mutex
	mu      sync.RWMutex
	value   identity
}

// openIdentity reads or makes the node's identity, and begins a new incarnation of it.
func openIdentity(config Config, reserve *disk.Reserve) (*identityFile, error) {
	f, err := readIdentity(config)
	if err == nil {
		f.incarnations, err = beginIncarnation(config.Dir, f.get().Member, reserve)
	}
	return f, err
}

func readIdentity(config Config) (*identityFile, error) {
	f := &identityFile{path: filepath.Join(config.Dir, identityName)}
	err := disk.ReadRecord(f.path, identityFormat, &f.value)
	if name := (member{ID: f.value.Member}).name(); err == nil && config.ID != "" && config.ID != name {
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
	return f, f.update(func(id *identity) { id.Member = newMemberID(name) })
}

func defaultName(address string) string {
	host, _ := os.Hostname()
	if !validName.MatchString(host) {
		host = "node"
	}
	_, port, _ := net.SplitHostPort(address)
	return host + "-" + port
}

func (f *identityFile) get() identity {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.value
}

func (f *identityFile) update(change func(*identity)) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	value := f.get()
	change(&value)
	if err := disk.WriteRecord("identity", f.path, identityFormat, value); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.value = value
	return nil
}

// A member is a node as others know it.
type member struct {
	ID      raft.ServerID `json:"id"`
	Address string        `json:"address"`
	Voter   bool          `json:"-"`
}

func (m member) name() string {
	name, _, _ := strings.Cut(string(m.ID), "/")
	return name
}

// target is the member's address in Raft's configuration. With the ID in it,
// two nodes can swap addresses, and a dial can tell whom it has reached.
func (m member) target() raft.ServerAddress {
	return raft.ServerAddress(string(m.ID) + "@" + m.Address)
}

func parseTarget(target raft.ServerAddress) member {
	id, address, _ := strings.Cut(string(target), "@")
	return member{ID: raft.ServerID(id), Address: address}
}

func (c *Cluster) self() member {
	return member{ID: c.identity.get().Member, Address: c.config.Address}
}
