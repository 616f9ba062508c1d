// Package jsontensor reads and writes a tensor's elements as JSON arrays.
package jsontensor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/system/memory"
)

// MaxBytes is the limit on a document that holds tensors.
const MaxBytes = 256 << 20

// maxValues bounds a document apart from its tensors, since two bytes of JSON can decode to a whole struct.
const maxValues = 1 << 16

// Unmarshal is [json.Unmarshal] for a document whose tensors lie inside depth
// objects and arrays. It also accepts NaN and Infinity without quotes, as Python writes them.
func Unmarshal(text []byte, depth int, into any) error {
	if err := memory.Check(2 * int64(len(text))); err != nil { // a copy with the quotes, and the tensors' own
		return artifact.Refuse(artifact.TooLarge, "the JSON does not fit: %v", err)
	}
	text, values := standardize(text, depth)
	if values > maxValues {
		return artifact.Refuse(artifact.TooLarge, "the JSON has over %d values apart from the elements of tensors", maxValues)
	}
	err := json.Unmarshal(text, into)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d is not valid JSON: %w", 1+bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n")), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return fmt.Errorf("the field %s cannot be a JSON %.40s", wrong.Field, wrong.Value)
	}
	return err
}

// standardize puts quotes around the numbers that JSON lacks, and counts the values down to a depth.
func standardize(text []byte, depth int) (standard []byte, values int) {
	copied, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case inString:
		case c == '[' || c == '{':
			depth--
		case c == ']' || c == '}':
			depth++
		case c == ',' && depth >= 0:
			values++
		case c == 'N' || c == 'I' || c == '-':
			for _, word := range [...]string{nan, infinity, "-" + infinity} {
				if end := i + len(word); end <= len(text) && string(text[i:end]) == word {
					standard = append(append(append(append(standard, text[copied:i]...), '"'), word...), '"')
					copied, i = end, end-1
					break
				}
			}
		}
	}
	if standard == nil {
		return text, values + 1
	}
	return append(standard, text[copied:]...), values + 1
}
