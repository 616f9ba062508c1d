package service

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/artifactd/artifactd/artifact"
)

// A message is the part of a protobuf message that leads to digests, by field number.
type message map[protowire.Number]field

// A field is a message if it has fields, and otherwise a Digest.
type field struct {
	fields message
	isTree bool // the digest is that of a Tree
}

// The messages are those of build.bazel.remote.execution.v2.

func actionResult() message {
	return message{
		2: {fields: message{2: {}}},             // output_files: digest
		3: {fields: message{3: {isTree: true}}}, // output_directories: tree_digest
		6: {},                                   // stdout_digest
		8: {},                                   // stderr_digest
	}
}

func tree() message {
	directory := field{fields: message{1: {fields: message{2: {}}}}} // files: digest
	return message{1: directory, 2: directory}                       // root, children
}

// The fields of a Digest.
const (
	hashField protowire.Number = 1
	sizeField protowire.Number = 2
)

var errMalformed = errors.New("it is not the protobuf message expected")

// A walker reads a message as a stream, since a tree has no limit on its size.
type walker struct {
	r     *bufio.Reader
	left  int64 // bytes of the innermost message
	visit func(blob artifact.Blob, isTree bool) error
}

// walk visits the SHA-256 digests in the message of size bytes that r holds.
func walk(r io.Reader, size int64, m message, visit func(blob artifact.Blob, isTree bool) error) error {
	w := &walker{r: bufio.NewReader(r), left: size, visit: visit}
	return w.message(m)
}

func (w *walker) message(m message) error {
	return w.fields(func(number protowire.Number, kind protowire.Type, _ uint64) error {
		switch f, wanted := m[number]; {
		case !wanted || kind != protowire.BytesType:
			return nil
		case f.fields != nil:
			return w.message(f.fields)
		default:
			return w.digest(f.isTree)
		}
	})
}

func (w *walker) digest(isTree bool) error {
	var blob artifact.Blob
	err := w.fields(func(number protowire.Number, kind protowire.Type, value uint64) error {
		if number == sizeField && kind == protowire.VarintType {
			blob.Size = int64(value)
		} else if number == hashField && w.left == 2*int64(len(blob.Digest)) {
			hash, err := w.r.Peek(int(w.left))
			blob.Digest, _ = artifact.ParseDigest(string(hash)) // zero if it is not one
			return err
		}
		return nil
	})
	if err != nil || blob.Digest.IsZero() {
		return err
	}
	return w.visit(blob, isTree)
}

// fields calls each for every field of the innermost message, with its value if
// it is a varint. Otherwise its bytes are the innermost message during the call.
func (w *walker) fields(each func(protowire.Number, protowire.Type, uint64) error) error {
	for w.left > 0 {
		tag, err := w.varint()
		if err != nil {
			return err
		}
		number, kind := protowire.DecodeTag(tag)
		var value, length uint64
		switch kind {
		case protowire.VarintType:
			value, err = w.varint()
		case protowire.BytesType:
			length, err = w.varint()
		case protowire.Fixed32Type:
			length = 4
		case protowire.Fixed64Type:
			length = 8
		default:
			err = errMalformed
		}
		if err != nil {
			return err
		}
		if !number.IsValid() || length > uint64(w.left) {
			return errMalformed
		}
		after := w.left - int64(length)
		w.left = int64(length)
		if err := each(number, kind, value); err != nil {
			return err
		}
		if _, err := w.r.Discard(int(w.left)); err != nil {
			return err
		}
		w.left = after
	}
	return nil
}

func (w *walker) varint() (uint64, error) {
	raw, err := w.r.Peek(int(min(w.left, binary.MaxVarintLen64)))
	if err != nil {
		return 0, err
	}
	value, n := protowire.ConsumeVarint(raw)
	if n < 0 {
		return 0, errMalformed
	}
	w.left -= int64(n)
	_, err = w.r.Discard(n)
	return value, err
}
