package planner_test

import (
	"bytes"
	"encoding/csv"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"

	"github.com/artifactd/artifactd/internal/testing/property"
	"github.com/artifactd/artifactd/planner"
)

func TestASpreadsheetsCSVReadsLikeACleanOne(t *testing.T) {
	const clean = "id,lower,upper,size\nä,0,3,4096\nb,2,9,8\n"
	want := planner.Problem{Buffers: []planner.Buffer{buffer("ä", 0, 3, 4096), buffer("b", 2, 9, 8)}}
	var wide []byte
	for _, u := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(clean, ",", "\t"))) {
		wide = append(wide, byte(u), byte(u>>8))
	}
	for form, text := range map[string]string{
		"clean":              clean,
		"BOM":                "\ufeff" + clean,
		"CRLF":               strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                 strings.ReplaceAll(clean, "\n", "\r"),
		"no last newline":    strings.TrimSpace(clean),
		"semicolons":         strings.ReplaceAll(clean, ",", ";"),
		"UTF-16 with tabs":   string(wide),
		"Windows-1252":       strings.ReplaceAll(clean, "ä", "\xe4"),
		"spaces":             strings.ReplaceAll(clean, ",", " , "),
		"quoted cells":       `"id","lower","upper","size"` + "\n" + `"ä","0","3","4096"` + "\n" + `"b","2","9","8"`,
		"letter case":        "ID,Lower,UPPER,Size\nä,0,3,4096\nb,2,9,8\n",
		"column order":       "size,upper,id,lower\n4096,3,ä,0\n8,9,b,2\n",
		"other columns":      ",id,lower,upper,size,note,offset,\n,ä,0,3,4096,\"two\nlines\",7,\n,b,2,9,8\n",
		"blank rows":         "\n,,,\nid,lower,upper,size\n\nä,0,3,4096\n,,,\n  \nb,2,9,8\n,,,\n",
		"a title":            "Buffers of the 5\" model; size, by layer,,,\n" + clean,
		"grouped digits":     "id,lower,upper,size\nä,0,3.00,\"4,096\"\nb,2.0,9,8\n",
		"exponents":          "id,lower,upper,size\nä,0E+00,3.00E+00,4.096e3\nb,2e0,9.000000000000000000e+00,0.8E+01\n",
		"totals":             clean + "Total,2,12,4104\n,,,\n",
		"a total of sizes":   clean + "Grand total:,,,\"4,104\"\n",
		"a total, no label":  clean + ",,,4104\n",
		"a Markdown block":   "```csv\n" + clean + "```\n",
		"all of it together": "\ufeffsep=;\r\nPlan;;;\r\n;;;\r\n\"Size\";ID;Lower;Upper\r\n4.096;\"ä\";0;3,00\r\n;;;\r\n8;b;2;9\r\n",
	} {
		if got, err := planner.ReadCSV(strings.NewReader(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v", form, got, err)
		}
	}
}

func TestABufferThatResemblesATotalIsKept(t *testing.T) {
	const two = "a,0,2,4\nb,0,2,4\n"
	for _, rows := range []string{two + "total,1,3,4", two + "joined,0,4,8", two + "total_loss,1,3,8", "total,0,4,8\n" + two} {
		if p, err := planner.ReadCSV(strings.NewReader("id,lower,upper,size\n" + rows)); err != nil || len(p.Buffers) != 3 {
			t.Errorf("%q: got %v, %v", rows, p, err)
		}
	}
}

func TestABadCSVNamesItsLine(t *testing.T) {
	const head = "A title\n\nid,lower,upper,size\na,0,1,1\n\n"
	for text, want := range map[string]string{
		head + "b,0,1,-4":                            "line 6: the size -4 is negative",
		head + "b,3,3,4":                             "line 6: the lifetime [3, 3) is empty",
		head + "a,0,1,4":                             `line 6: the ID "a" is already used on line 4`,
		head + "b,0,1,99999999999999999999":          `line 6: size "99999999999999999999" overflows 64 bits`,
		head + "b,0,1,1152921504606846976":           "line 6: overflow: the buffers add up to more than 2^60 bytes",
		head + "b,0,1,1.05E+06":                      `line 6: size "1.05E+06" may have been rounded; write the column with all its digits`,
		head + "b,0,1,1.23456e+06":                   `line 6: size "1.23456e+06" may have been rounded; write the column with all its digits`,
		head + "b,0,1,1E+06":                         `line 6: size "1E+06" may have been rounded; write the column with all its digits`,
		head + "b,0,1,4.1E+03":                       `line 6: size "4.1E+03" may have been rounded; write the column with all its digits`,
		head + "b,0,2,4\nc,0,2,4\nSumme,0,5,9":       `line 8: "Summe" looks like a row of totals; delete it, or move it up if it is a buffer`,
		head + "b,0,3,5\nTotal,0,4,6\nAverage,0,2,3": `line 7: "Total" looks like a row of totals; delete it and any other summary rows, or rename it if it is a buffer`,
		head + "b,0,1,1.5E+00":                       `line 6: size "1.5E+00" is not a whole number`,
		head + "b,0,1,1.0000000000000000000E+19":     `line 6: size "1.0000000000000000000E+19" overflows 64 bits`,
		head + "b,1,2,4\nTotal,0,2,5":                `line 7: "Total" looks like a row of totals; delete it, or move it up if it is a buffer`,
		head + "b,1,2,4\nc,1,2,4\nGesamt,2,5,9":      `line 8: "Gesamt" looks like a row of totals; delete it, or move it up if it is a buffer`,
		head + "b,0,1,4.500":                         `line 6: size "4.500" is not a whole number`,
		head + "b,0,1,4,096":                         "line 6: 5 cells, but the header has 4",
		head + "b,0,1":                               "line 6: size is empty",
		head + ",0,1,4":                              "line 6: id is empty",
		head + "\"b,0,1,4\nc,0,1,4":                  `line 6: extraneous or missing " in quoted-field`,
		"id,lower,upper,bytes\n":                     "line 1: the header lacks the column size",
		"id,lower,upper,size,Size\n":                 "line 1: the header has the column size twice",
		"":                                           "there is no header with the columns id, lower, upper and size",
	} {
		if _, err := planner.ReadCSV(strings.NewReader(text)); err == nil || err.Error() != want {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestNamesStayTextInTheCSV(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		p := drawProblem(t, 5, 2, 8)
		for i := range p.Buffers {
			p.Buffers[i].ID = rapid.StringMatching(`(['=+@",;a-][ \n'=+@",;a-]{0,3})?`).Draw(t, "name") + p.Buffers[i].ID
		}
		var out bytes.Buffer
		if err := planner.WriteCSV(&out, p, make([]int64, len(p.Buffers))); err != nil {
			t.Fatal(err)
		}
		rows, err := csv.NewReader(bytes.NewReader(out.Bytes())).ReadAll()
		if err != nil || slices.ContainsFunc(rows, func(row []string) bool { return strings.ContainsAny(row[0][:1], "=+-@") }) {
			t.Fatalf("%v, or a formula, in\n%s", err, &out)
		}
		if got, err := planner.ReadCSV(&out); err != nil || !reflect.DeepEqual(got, p) {
			t.Fatalf("read back %v, %v", got, err)
		}
	})
}
