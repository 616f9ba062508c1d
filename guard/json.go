package guard

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// version is that of the JSON form.
const version = 1

// MarshalJSON gives the canonical form. It fails, naming the guard, if one
// cannot be stored: leaving it out would let the wrong code run.
func (m *Manager) MarshalJSON() ([]byte, error) {
	keys := make([]string, len(m.guards))
	for i, g := range m.guards {
		if g.key == "" {
			return nil, fmt.Errorf("the guard %q on %s cannot be serialized: it is Go code", g.test, g.at)
		}
		keys[i] = g.key
	}
	data := fmt.Appendf(nil, `{"version":%d,"guards":[%s]}`, version, strings.Join(keys, ","))
	if len(data) > maxBytes {
		return nil, tooLarge(data)
	}
	return data, nil
}

func tooLarge(data []byte) error {
	return fmt.Errorf("guards of %d bytes are over the limit of %d", len(data), maxBytes)
}

func tooMany(guards int) error {
	return fmt.Errorf("%d guards are over the limit of %d", guards, maxGuards)
}

func (g Guard) encode() (string, error) {
	if g.kind == "func" {
		return "", nil
	}
	fields := map[string]any{g.kind: g.test}
	if g.at != "" {
		fields["at"] = g.at
	}
	text, err := json.Marshal(fields)
	return string(text), err
}

// Parse reads the JSON form. It refuses whatever it does not understand.
func Parse(data []byte) (*Manager, error) {
	if len(data) > maxBytes {
		return nil, tooLarge(data)
	}
	fields, err := object(data)
	if err != nil {
		return nil, fmt.Errorf("malformed guards: %w", err)
	}
	if v := string(fields["version"]); v != strconv.Itoa(version) {
		return nil, fmt.Errorf("guard version %.20q is unknown; this build reads version %d", v, version)
	}
	d := json.NewDecoder(bytes.NewReader(fields["guards"]))
	d.DisallowUnknownFields()
	if open, _ := d.Token(); len(fields) != 2 || open != json.Delim('[') {
		return nil, errors.New(`malformed guards: expected only "version" and a list "guards"`)
	}
	var counted []struct{}                         // takes no memory
	_ = json.Unmarshal(fields["guards"], &counted) // decode reports what is malformed
	if len(counted) > maxGuards {
		return nil, tooMany(len(counted))
	}
	guards := make([]Guard, 0, len(counted))
	for d.More() {
		g, err := decode(d)
		if err != nil {
			return nil, fmt.Errorf("malformed guard %d: %.200w", len(guards), err)
		}
		guards = append(guards, g)
	}
	return New(guards...)
}

// decode reads the next guard of a list that is valid JSON.
func decode(d *json.Decoder) (g Guard, err error) {
	if open, _ := d.Token(); open != json.Delim('{') {
		return g, errors.New("expected a JSON object")
	}
	for placed := false; d.More(); {
		token, _ := d.Token()
		var into any
		switch key, _ := token.(string); {
		case key == "at" && placed, key == g.kind && g.test != nil:
			return g, fmt.Errorf("%q appears twice", key)
		case key == "at":
			into, placed = &g.at, true
		case g.test != nil:
			return g, errors.New("a guard has one kind, and this has more")
		default:
			g.kind, g.test = key, emptyTest(key)
			if g.test == nil {
				return g, fmt.Errorf("the kind %.40q is unknown", key)
			}
			into = g.test
		}
		if err := d.Decode(&into); err != nil {
			return g, fmt.Errorf("%s: %w", token, err)
		} else if into == nil {
			return g, fmt.Errorf("%s: the value is null", token)
		}
	}
	if g.test == nil {
		return g, errors.New("a guard has one kind, and this has none")
	}
	_, err = d.Token()
	return g, err
}

func emptyTest(kind string) test {
	switch kind {
	case "type":
		return new(typeIs)
	case "equals":
		return new(scalar)
	case "none":
		return new(noneIs)
	case "length":
		return new(lengthIs)
	case "keys":
		return new(keysAre)
	case "contains", "lacks":
		return &membership{want: kind == "contains"}
	case "tensor":
		return new(tensorIs)
	case "data":
		return new(dataIs)
	case "aliased", "distinct":
		return &aliasing{same: kind == "aliased"}
	case "symbol":
		return new(binding)
	case "shape":
		return new(relation)
	}
	return nil
}

// object splits a JSON object. A repeated key is an error, since the usual rule
// that the last one wins would drop a guard.
func object(data []byte) (map[string]json.RawMessage, error) {
	d := json.NewDecoder(bytes.NewReader(data))
	if open, _ := d.Token(); open != json.Delim('{') || !json.Valid(data) {
		return nil, errors.New("expected a JSON object")
	}
	fields := map[string]json.RawMessage{}
	for d.More() {
		token, _ := d.Token()
		key, _ := token.(string)
		var value json.RawMessage
		if err := d.Decode(&value); err != nil {
			return nil, err
		}
		if fields[key] != nil {
			return nil, fmt.Errorf("%.40q appears twice", key)
		}
		fields[key] = value
	}
	return fields, nil
}

func (m *membership) MarshalJSON() ([]byte, error)    { return json.Marshal(m.key) }
func (m *membership) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &m.key) }
func (a *aliasing) MarshalJSON() ([]byte, error)      { return json.Marshal(a.paths) }
func (a *aliasing) UnmarshalJSON(data []byte) error   { return json.Unmarshal(data, &a.paths) }

// MarshalJSON writes the value as text, since JSON numbers have no NaN and lose digits.
func (s scalar) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]string{s.kind: s.literal()})
}

func (s *scalar) UnmarshalJSON(data []byte) error {
	var fields map[string]string
	if json.Unmarshal(data, &fields) != nil || len(fields) != 1 {
		return errors.New(`expected one type and its value as text, such as {"int": "3"}`)
	}
	var value any
	var err error
	for kind, text := range fields {
		switch kind {
		case "bool":
			value, err = strconv.ParseBool(text)
		case "int":
			value, err = strconv.ParseInt(text, 10, 64)
		case "uint":
			value, err = strconv.ParseUint(text, 10, 64)
		case "float":
			value, err = strconv.ParseFloat(text, 64)
		case "string":
			value = text
		default:
			err = fmt.Errorf("the type %.40q is unknown", kind)
		}
	}
	*s = scalarOf(value)
	return err
}
