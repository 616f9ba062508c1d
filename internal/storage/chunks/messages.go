package chunks

import "github.com/artifactd/artifactd/artifact"

// MaxCompared bounds each side of a [SimilarRequest].
const MaxCompared = 1024

// A LackingRequest asks a store which chunks of a blob it lacks.
type LackingRequest struct {
	List []byte `json:"list"` // see [List.Encode]
}

// A LackingAnswer answers a [LackingRequest].
type LackingAnswer struct {
	Lacking []byte `json:"lacking"` // see [List.Lacking]
}

// A SimilarRequest asks a store which of the blobs that a reader has are like those that it wants.
type SimilarRequest struct {
	Want []artifact.Blob `json:"want"`
	Have []artifact.Blob `json:"have"`
}

// A SimilarAnswer answers a [SimilarRequest].
type SimilarAnswer struct {
	Bases map[artifact.Digest][]artifact.Blob `json:"bases"` // for each wanted blob that has any, the best first
}
