package npy

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/testing/capped"
	"github.com/artifactd/artifactd/internal/testing/property"
)

func file(header string, data ...byte) []byte {
	start := binary.LittleEndian.AppendUint16([]byte(Magic+"\x01\x00"), uint16(len(header)))
	return append(append(start, header...), data...)
}

func TestEveryWayOfSavingGivesTheSameTensor(t *testing.T) {
	want := artifact.NewTensor(artifact.Int16, []int64{2, 1, 3}, []int16{1, 2, 3, 4, 5, 6})
	const plain = "{'descr': '<i2', 'fortran_order': False, 'shape': (2, 1, 3), }\n"
	for name, data := range map[string][]byte{
		"plain":      file(plain, want.Data...),
		"big-endian": file(strings.Replace(plain, "<", ">", 1), 0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6),
		"Fortran":    file(strings.Replace(plain, "False", "True", 1), 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6, 0),
		"reordered":  file(`{"shape":(2L,1L,3L),"fortran_order":False,"descr":"=i2"}`, want.Data...),
		"version 3":  append(append(binary.LittleEndian.AppendUint32([]byte(Magic+"\x03\x00"), uint32(len(plain))), plain...), want.Data...),
	} {
		if got, err := Decode(data); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v %v, %v", name, got, got.Data, err)
		}
	}
}

func TestBadFilesAreRefused(t *testing.T) {
	with := func(descr, shape string) []byte {
		return file("{'descr': "+descr+", 'fortran_order': False, 'shape': ("+shape+"), }", 0, 0, 0, 0)
	}
	for _, c := range []struct {
		want string
		data []byte
	}{
		{"not a .npy", []byte("1,2,3")},
		{"header is truncated", with("'<f4'", "1,")[:30]},
		{"header is truncated", []byte(Magic)},
		{"version 9", []byte(Magic + "\x09\x00\x00\x00\x00\x00")},
		{"cannot read the .npy header", file("{}  ")},
		{"needs 8 bytes and has 4", with("'<f4'", "2,")},
		{"overflows", with("'<f4'", "4611686018427387904, 4")},
		{"negative", with("'<f4'", "-1,")},
		{`dtype "O"`, with("'|O'", "1,")},
		{`dtype ""`, with("[('a', '<f4')]", "1,")},
	} {
		if _, err := Decode(c.data); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestRoundTrip(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		want := artifact.Tensor{
			DType: artifact.DType(rapid.IntRange(int(artifact.Bool), int(artifact.Float64)).Draw(t, "dtype")),
			Shape: append([]int64{}, rapid.SliceOfN(rapid.Int64Range(0, 3), 0, 4).Draw(t, "shape")...),
		}
		size, _ := want.ByteSize()
		want.Data = rapid.SliceOfN(rapid.ByteMax(1), int(size), int(size)).Draw(t, "data")
		var b bytes.Buffer
		if err := Encode(&b, want); err != nil {
			t.Fatal(err)
		}
		got, err := Decode(b.Bytes())
		if err != nil || (b.Len()-len(got.Data))%64 != 0 {
			t.Fatalf("%q: %v", b.Bytes(), err)
		}
		if want.DType == artifact.BFloat16 {
			var wide []uint32
			for _, half := range artifact.Values[uint16](want) {
				wide = append(wide, uint32(half)<<16)
			}
			want = artifact.NewTensor(artifact.Float32, want.Shape, wide)
		}
		if got.String() != want.String() || !bytes.Equal(got.Data, want.Data) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestAHeaderJustUnderAndFarOverItsLimit(t *testing.T) {
	const rank = 32_000
	header := "{'descr': '|u1', 'fortran_order': True, 'shape': (" + strings.Repeat("1,", rank) + "4096), }"
	for length, refused := range map[int]bool{maxHeader: false, maxHeader + 1: true, 16 << 20: true} {
		data := binary.LittleEndian.AppendUint32([]byte(Magic+"\x02\x00"), uint32(length))
		data = append(data, header+strings.Repeat(" ", length-len(header)+4096)...)
		var got artifact.Tensor
		var err error
		capped.Run(t, 8*capped.MiB, func() { got, err = Decode(data) })
		if refused && (err == nil || !strings.Contains(err.Error(), "over the limit of 65536")) || !refused && len(got.Shape) != rank+1 {
			t.Errorf("a header of %d bytes gives %d axes and %v", length, len(got.Shape), err)
		}
	}
}
