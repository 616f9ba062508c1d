package raftcmd

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A log entry is a format byte, the time, the request ID, and then protobuf fields.
const (
	format     = 1
	timeAt     = 1
	requestAt  = timeAt + 8
	fieldsAt   = requestAt + len(storeapi.ID{})
	blobLength = len(artifact.Digest{}) + 8
)

const (
	nameField protowire.Number = iota + 1
	argumentsField
	uploadField
	fileField    // digest, size
	inlineField  // digest, size, stored bytes
	actorField   // JSON
	arrivedField // eight bytes; only from cluster version 2
	placedField  // JSON; only with a bucket, which needs cluster version 2
	listField    // digest, size, list of chunks; only from cluster version 2
	scopesField  // OWN[,SHARED...]; only from cluster version 2
)

var errMalformed = errors.New("the command is malformed")

// Encode returns the log entry for a command, without a time.
func Encode(request storeapi.ID, command Command, payload storeapi.Payload) ([]byte, error) {
	arguments, err := json.Marshal(command)
	if err != nil {
		return nil, err
	}
	size := 128 + len(arguments) + (len(payload.Files)+len(payload.Inline))*(blobLength+4)
	for _, blob := range payload.Inline {
		size += len(blob.Stored)
	}
	data := append(append(make([]byte, 0, size), format, 0, 0, 0, 0, 0, 0, 0, 0), request[:]...)
	data = appendField(data, nameField, []byte(command.name()), nil)
	data = appendField(data, argumentsField, arguments, nil)
	if payload.Upload != (storeapi.ID{}) {
		data = appendField(data, uploadField, payload.Upload[:], nil)
	}
	for _, blob := range payload.Files {
		data = appendField(data, fileField, blobBytes(blob), nil)
	}
	for _, blob := range payload.Inline {
		data = appendField(data, inlineField, blobBytes(blob.Blob), blob.Stored)
	}
	for _, list := range payload.Lists {
		data = appendField(data, listField, blobBytes(list.Blob), list.Encoded)
	}
	return data, nil
}

func appendField(data []byte, field protowire.Number, head, tail []byte) []byte {
	data = protowire.AppendVarint(protowire.AppendTag(data, field, protowire.BytesType), uint64(len(head)+len(tail)))
	return append(append(data, head...), tail...)
}

func blobBytes(blob artifact.Blob) []byte {
	return binary.BigEndian.AppendUint64(blob.Digest[:], uint64(blob.Size))
}

// Stamp writes the leader's time into an encoded command, since replicas must not read their own clocks.
func Stamp(data []byte, now time.Time) {
	binary.BigEndian.PutUint64(data[timeAt:], uint64(now.UnixMilli()))
}

// WithArrival adds to an encoded command the period in which it arrived, which
// overrides any earlier one. At version 1, whose nodes do not know the field, it does nothing.
func WithArrival(data []byte, arrived storeapi.Period, version storeapi.Version) []byte {
	if version < storeapi.Version2 {
		return data
	}
	return appendField(data, arrivedField, binary.BigEndian.AppendUint64(nil, uint64(arrived)), nil)
}

// WithScopes adds to an encoded command the scopes in which it is applied. Any but the default one need cluster version 2.
func WithScopes(data []byte, scopes storeapi.Scopes) []byte {
	if scopes.IsDefault() {
		return data
	}
	return appendField(data, scopesField, []byte(scopes.String()), nil)
}

// WithPlacements adds to an encoded command the placements of its files, which override any earlier ones.
func WithPlacements(data []byte, placed []storeapi.Placement) []byte {
	if len(placed) == 0 {
		return data
	}
	text, _ := json.Marshal(placed) // numbers and digests always encode
	return appendField(data, placedField, text, nil)
}

// Decode reads a log entry. The change has no index yet, and shares memory with data.
func Decode(data []byte) (command Command, change storeapi.Change, err error) {
	if len(data) < fieldsAt {
		return nil, change, errMalformed
	}
	if data[0] != format {
		return nil, change, fmt.Errorf("command format %d is unknown; this build reads format %d", data[0], format)
	}
	change.Time = time.UnixMilli(int64(binary.BigEndian.Uint64(data[timeAt:])))
	change.Request = storeapi.ID(data[requestAt:fieldsAt])
	var name, arguments []byte
	for data = data[fieldsAt:]; len(data) > 0; {
		field, kind, n := protowire.ConsumeTag(data)
		value, m := protowire.ConsumeBytes(data[max(n, 0):])
		if n < 0 || m < 0 || kind != protowire.BytesType {
			return nil, change, errMalformed
		}
		data = data[n+m:]
		switch payload := &change.Payload; {
		case field == nameField:
			name = value
		case field == argumentsField:
			arguments = value
		case field == uploadField && len(value) == len(storeapi.ID{}):
			payload.Upload = storeapi.ID(value)
		case field == fileField && len(value) == blobLength:
			payload.Files = append(payload.Files, parseBlob(value))
		case field == inlineField && len(value) >= blobLength:
			payload.Inline = append(payload.Inline, storeapi.Inline{Blob: parseBlob(value), Stored: value[blobLength:]})
		case field == actorField && (parsePlainActor(value, &change.Actor) || decodeAll(value, &change.Actor) == nil):
		case field == arrivedField && len(value) == 8:
			change.Arrived = storeapi.Period(binary.BigEndian.Uint64(value))
		case field == placedField && decodeAll(value, &payload.Placed) == nil:
		case field == listField && len(value) >= blobLength:
			payload.Lists = append(payload.Lists, storeapi.ChunkList{Blob: parseBlob(value), Encoded: value[blobLength:]})
		case field == scopesField:
			if change.Scopes, err = storeapi.ParseScopes(string(value)); err != nil {
				return nil, change, errMalformed
			}
		case field > scopesField:
			return nil, change, fmt.Errorf("field %d of a command is unknown to this build", field)
		default:
			return nil, change, errMalformed
		}
	}
	command, _ = newCommand(string(name))
	if command == nil {
		return nil, change, fmt.Errorf("command %.40q is unknown to this build", name)
	}
	if put, isPut := command.(*PutObject); isPut && put.parsePlain(arguments) {
		return command, change, nil
	}
	if err := decodeAll(arguments, command); err != nil {
		return nil, change, fmt.Errorf("command %q is unknown to this build in this form: %w", name, err)
	}
	return command, change, nil
}

// decodeAll refuses a field that it does not know. A later release gave it a
// meaning, and a replica that ignored it would differ from the rest.
func decodeAll(text []byte, value any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder.Decode(value)
}

func parseBlob(value []byte) (blob artifact.Blob) {
	blob.Size = int64(binary.BigEndian.Uint64(value[copy(blob.Digest[:], value):]))
	return blob
}
