package gocache

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/artifactd/artifactd/artifact"
)

func put(action, body string, outputID []byte) string {
	head, _ := json.Marshal(request{Command: "put", ActionID: []byte(action), OutputID: outputID, BodySize: int64(len(body))})
	if body == "" {
		return string(head) + "\n\n"
	}
	encoded, _ := json.Marshal([]byte(body))
	return fmt.Sprintf("%s\n\n%s\n", head, encoded)
}

func id(body string) []byte {
	digest := artifact.Sum([]byte(body))
	return digest[:]
}

// converse returns the responses after the greeting.
func converse(t *testing.T, config Config, requests ...string) (responses []response, err error) {
	t.Helper()
	var out bytes.Buffer
	err = Serve(t.Context(), strings.NewReader(strings.Join(requests, "")), &out, config)
	for line := range strings.Lines(out.String()) {
		var r response
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatal(err)
		}
		responses = append(responses, r)
	}
	return responses[1:], err
}

func TestARefusedOutputDoesNotEndTheSession(t *testing.T) {
	large := strings.Repeat("large", 100_000)
	bodies := []string{large, "x", large, large, ""}
	got, err := converse(t, Config{Dir: t.TempDir()},
		put("a", large, id("other")), put("b", "x", []byte("short")), put("c", large, id(large)), put("d", large, id(large)), put("e", "", id("")))
	if err != nil || len(got) != len(bodies) {
		t.Fatalf("got %+v, %v", got, err)
	}
	for i, r := range got {
		data, err := os.ReadFile(r.DiskPath)
		if refused := i < 2; refused != (r.Err != "") || !refused && (err != nil || string(data) != bodies[i]) {
			t.Errorf("response %d is %+v", i, r)
		}
	}
}

func TestBrokenInputIsNamed(t *testing.T) {
	whole := put("a", "body", id("body"))
	for input, cause := range map[string]string{
		"hello\n":                            "not a request",
		`{"Command":"other"}` + "\n":         `"other" is not get`,
		whole[:len(whole)-4]:                 "unexpected EOF",
		whole[:strings.Index(whole, "\n")+1]: "not followed by its body",
	} {
		if _, err := converse(t, Config{Dir: t.TempDir()}, input); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40q gave %v, want %q", input, err, cause)
		}
	}
}

// endless counts the bytes read from a line that has no end.
type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	if e.read += len(p); e.read > 100*maxLine {
		return 0, errors.New("the line was read far past the limit")
	}
	return copy(p, bytes.Repeat([]byte("x"), len(p))), nil
}

func TestARequestLineIsReadUpToItsLimitAndNoFurther(t *testing.T) {
	line := func(size int) string {
		const start, end = `{"ID":1,"Command":"get"`, "}\n"
		return start + strings.Repeat(" ", size-len(start)-len(end)) + end
	}
	if got, err := converse(t, Config{Dir: t.TempDir()}, line(maxLine), line(maxLine)); err != nil || len(got) != 2 || !got[0].Miss {
		t.Errorf("at the limit: got %+v, %v", got, err)
	}
	far := new(endless)
	for _, input := range []io.Reader{strings.NewReader(line(maxLine + 1)), far} {
		if err := Serve(t.Context(), input, io.Discard, Config{Dir: t.TempDir()}); err == nil || !strings.Contains(err.Error(), "over 65536 bytes") {
			t.Errorf("over the limit: got %v", err)
		}
	}
	if far.read > maxLine {
		t.Errorf("%d bytes were read", far.read)
	}
}

func TestOutputsAreTrimmedOnlyBetweenBuilds(t *testing.T) {
	config := Config{Dir: t.TempDir(), Limit: 10}
	other, err := openLocal(config.Dir, config.Limit)
	if err != nil {
		t.Fatal(err)
	}
	kept := func(body string) bool {
		got, err := converse(t, config, put(body, body, id(body)))
		if err != nil || got[0].DiskPath == "" {
			t.Fatalf("got %+v, %v", got, err)
		}
		_, err = os.Stat(got[0].DiskPath)
		return err == nil
	}
	if !kept("more than ten bytes") {
		t.Error("an output was trimmed during another build")
	}
	other.close()
	if kept("again more than ten bytes") {
		t.Error("the cache is over its limit after the last build")
	}
}
