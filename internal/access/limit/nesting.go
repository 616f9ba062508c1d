package limit

// A nesting tracks the depth of a JSON text as it streams in.
type nesting struct {
	depth, deepest    int
	inString, escaped bool
}

func (n *nesting) scan(part []byte) {
	for _, c := range part {
		switch {
		case n.escaped:
			n.escaped = false
		case c == '"':
			n.inString = !n.inString
		case n.inString:
			n.escaped = c == '\\'
		case c == '[' || c == '{':
			n.depth++
			n.deepest = max(n.deepest, n.depth)
		case c == ']' || c == '}':
			n.depth--
		}
	}
}
