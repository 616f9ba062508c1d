package bytesize

import "testing"

func TestACommaOnlyGroupsThousands(t *testing.T) {
	for text, want := range map[string]uint64{"1,048,576": 1 << 20, "1,024 KiB": 1 << 20, "1.5GiB": 3 << 29, "1,5GiB": 0, "0,25 TB": 0, "1,0625MiB": 0} {
		if got, err := Parse(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%s: got %d, %v", text, got, err)
		}
	}
}
