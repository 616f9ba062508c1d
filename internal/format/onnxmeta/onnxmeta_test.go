package onnxmeta

import (
	"bytes"
	"os"
	"testing"
)

func TestAFileThatIsCutShortIsRefused(t *testing.T) {
	content, err := os.ReadFile("../../../examples/digits/digits.onnx")
	if err != nil {
		t.Fatal(err)
	}
	if m, err := Read(bytes.NewReader(content)); err != nil || m.ProducerName != "pytorch" || m.GraphName != "main_graph" {
		t.Fatalf("got %+v, %v", m, err)
	}
	for size := 1; size < len(content); size += 101 {
		if m, err := Read(bytes.NewReader(content[:size])); err == nil {
			t.Fatalf("its first %d bytes gave %+v", size, m)
		}
	}
}
