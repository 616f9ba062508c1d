package routes

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/storage/storeapi"
)

// A countedPublication has its entries counted before it is decoded, since an
// empty entry takes a hundred times more memory decoded than as JSON.
type countedPublication artifact.Publication

func (p *countedPublication) UnmarshalJSON(text []byte) error {
	var outline struct{ Entries []struct{} }
	if err := json.Unmarshal(text, &outline); err != nil {
		return err
	}
	if len(outline.Entries) > storeapi.MaxEntries {
		return fmt.Errorf("a publication has at most %d entries, not %d", storeapi.MaxEntries, len(outline.Entries))
	}
	return json.Unmarshal(text, (*artifact.Publication)(p))
}

// DecodeExactly refuses unknown fields. It is for requests where a misspelt field is
// dangerous: it would create a token without limits, or turn a dry run into a real one.
func DecodeExactly[T any](r *http.Request) (T, error) {
	body, err := wire.Decode[exactly[T]](r)
	return body.value, err
}

type exactly[T any] struct{ value T }

func (e *exactly[T]) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&e.value); err != nil {
		return fmt.Errorf("%.200w", err)
	}
	return nil
}
