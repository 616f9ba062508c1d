package artifact

// A Signature is one key's Ed25519 signature of an entry, of a code, or of a name for a code.
// docs/reference/signatures.md gives the messages that are signed.
type Signature struct {
	Key   string `json:"key"`   // the public key, as artifactctl key create prints it
	Value string `json:"value"` // 128 hexadecimal digits
}

// A SignatureSet holds signatures of one code and of what belongs to it, apart from what they sign.
type SignatureSet struct {
	Code      Digest                 `json:"code"`
	OfCode    []Signature            `json:"of_code,omitempty"`
	OfNames   map[string][]Signature `json:"of_names,omitempty"`
	OfEntries map[Digest][]Signature `json:"of_entries,omitempty"` // by ID
}
