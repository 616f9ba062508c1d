package peer

import (
	"slices"
	"strings"

	"github.com/hashicorp/raft"
)

// A Member is a node as others know it.
type Member struct {
	ID      raft.ServerID `json:"id"`
	Address string        `json:"address"`
	Voter   bool          `json:"-"`
}

// Name returns the ID that operators use.
func (m Member) Name() string {
	name, _, _ := strings.Cut(string(m.ID), "/")
	return name
}

// Target is the member's address in Raft's configuration. With the ID in it,
// two nodes can swap addresses, and a dial can tell whom it has reached.
func (m Member) Target() raft.ServerAddress {
	return raft.ServerAddress(string(m.ID) + "@" + m.Address)
}

// ParseTarget reads what [Member.Target] has written.
func ParseTarget(target raft.ServerAddress) Member {
	id, address, _ := strings.Cut(string(target), "@")
	return Member{ID: raft.ServerID(id), Address: address}
}

// Without returns a copy of members that lacks one.
func Without(members []Member, id raft.ServerID) []Member {
	return slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return m.ID == id })
}

// Find returns the member with an ID.
func Find(members []Member, id raft.ServerID) (Member, bool) {
	if i := slices.IndexFunc(members, func(m Member) bool { return m.ID == id }); i >= 0 {
		return members[i], true
	}
	return Member{}, false
}

// Majority returns the size of a quorum.
func Majority(voters []Member) int { return len(voters)/2 + 1 }
