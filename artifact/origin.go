package artifact

import (
	"fmt"
	"unicode/utf8"
)

// The limits of an [Origin]. All but maxTraits are in bytes.
const (
	maxOriginName = 255
	maxReason     = 1024
	maxTraits     = 32
	maxTraitName  = 64
	maxTraitValue = 512
)

// An Origin tells people where an entry came from. It never decides whether the entry is served.
type Origin struct {
	Job    string            `json:"job,omitempty"`    // such as "serve.py"
	Label  string            `json:"label,omitempty"`  // such as "torch/mymodel.Llama.forward"; codes may share one
	Host   string            `json:"host,omitempty"`   // the machine that compiled it
	Reason string            `json:"reason,omitempty"` // why its publisher missed
	Traits map[string]string `json:"traits,omitempty"` // what it was compiled for, such as "threads": "1"
}

// IsZero reports whether o says nothing.
func (o Origin) IsZero() bool {
	return o.Job == "" && o.Label == "" && o.Host == "" && o.Reason == "" && len(o.Traits) == 0
}

func (o Origin) validate() error {
	if len(o.Traits) > maxTraits {
		return fmt.Errorf("an origin has at most %d traits, not %d", maxTraits, len(o.Traits))
	}
	type field struct {
		name, text string
		limit      int
	}
	fields := []field{{"job", o.Job, maxOriginName}, {"label", o.Label, maxOriginName}, {"host", o.Host, maxOriginName}, {"reason", o.Reason, maxReason}}
	for name, value := range o.Traits {
		fields = append(fields, field{"trait name", name, maxTraitName}, field{fmt.Sprintf("trait %.64q", name), value, maxTraitValue})
	}
	for _, f := range fields {
		if len(f.text) > f.limit {
			return fmt.Errorf("the origin's %s has %d bytes; the limit is %d", f.name, len(f.text), f.limit)
		}
		if !utf8.ValidString(f.text) {
			return fmt.Errorf("the origin's %s is not UTF-8", f.name)
		}
	}
	return nil
}

// An OriginFilter selects among the entries that have an [Origin]. An empty field matches any.
type OriginFilter struct {
	Job   string `json:"job,omitempty"`
	Label string `json:"label,omitempty"`
}
