package raftfsm_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/raftcmd"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// Each line of the file is the checksum of the state after a command, the
// command's name, and its arguments. Lines are only ever added: a release that
// wrote another entry for one, or other rows, could not share a cluster with earlier ones.
func TestEveryCommandIsWrittenAndAppliedAsItAlwaysWas(t *testing.T) {
	text, err := os.ReadFile("testdata/commands")
	check(t, err)
	r := newReplica(t, t.TempDir())
	defer r.store.Close()
	field := func(number protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
	}
	x := artifact.Sum([]byte("x"))
	for i, line := range strings.Split(strings.TrimSpace(strings.ReplaceAll(string(text), "$X", x.String())), "\n") {
		words, at, request := strings.SplitN(line, " ", 3), time.Unix(1e9+int64(i)*60, 0), [16]byte{byte(i + 1)}
		entry := slices.Concat(binary.BigEndian.AppendUint64([]byte{1}, uint64(at.UnixMilli())), request[:],
			field(1, []byte(words[1])), field(2, []byte(words[2])), field(5, append(x[:], 0, 0, 0, 0, 0, 0, 0, 1, 'x')))
		command, change, err := raftcmd.Decode(entry)
		check(t, err)
		again, err := raftcmd.Encode(change.Request, command, change.Payload)
		check(t, err)
		if raftcmd.Stamp(again, at); !bytes.Equal(again, entry) {
			t.Errorf("line %d is now written as %q", i+1, again)
		}
		check(t, r.Apply(&raft.Log{Index: uint64(i + 1), Data: entry}).(storeapi.Outcome).Result(nil))
		if sum := r.checksum(t); sum != words[0] {
			t.Errorf("line %d now gives the checksum %s", i+1, sum)
		}
	}
}
