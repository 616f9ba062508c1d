package planner

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/artifactd/artifactd/internal/format/textfile"
	"github.com/artifactd/artifactd/internal/system/memory"
)

// The limits on a CSV. A spreadsheet has no more rows than maxCSVBuffers.
const (
	maxCSVBytes   = 256 << 20
	maxCSVBuffers = 1 << 20
	maxRowBytes   = 1 << 20 // since an empty cell of one byte takes 40 to read
	maxTitleLines = 100     // above the header, not counting blank rows
)

// bytesPerCSVByte is about what it takes to convert a file's text and to keep its IDs.
const bytesPerCSVByte = 3

// ReadCSV reads buffers in MiniMalloc's format, with the columns id, lower, upper
// and size, and optionally alignment. It takes the file as a spreadsheet saves it:
// UTF-8, UTF-16 or Windows-1252; commas, semicolons or tabs; columns in any order and letter case;
// blank rows; a title above the header; a row of totals at the end. Other columns are
// ignored, offset among them, so a plan can be read back as a problem. An error names its line.
//
// A file may have 256 MiB and 1,048,576 buffers, and a row 1 MiB.
func ReadCSV(r io.Reader) (Problem, error) {
	data, err := memory.ReadAll(textfile.NewReader(r), 0, maxCSVBytes)
	if errors.Is(err, memory.ErrTooLong) {
		return Problem{}, fmt.Errorf("the CSV is larger than %d MiB", maxCSVBytes>>20)
	}
	if err == nil {
		err = memory.Check(bytesPerCSVByte * int64(len(data)))
	}
	if err != nil {
		return Problem{}, fmt.Errorf("reading the CSV: %w", err)
	}
	if !utf8.Valid(data) {
		data, _ = charmap.Windows1252.NewDecoder().Bytes(data) // every byte has a meaning there
	}
	if !bytes.ContainsRune(data, '\n') {
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n")) // as classic Mac OS ends lines
	}
	h, body, err := findHeader(data)
	if err != nil {
		return Problem{}, err
	}
	return h.buffers(body)
}

func (h header) buffers(body []byte) (Problem, error) {
	var p Problem
	var total sizeTotal
	lineOf := map[string]int{}
	var sums columnSums
	add := func(line int, cells []string, isLast bool) error {
		if totals, err := h.holdsTotals(cells, sums, isLast); totals || err != nil {
			return atLine(line, err)
		}
		b, err := h.buffer(cells)
		sums.add(b)
		if err == nil {
			err = total.add(b)
		}
		if first, seen := lineOf[b.ID]; err == nil && seen {
			err = fmt.Errorf("the ID %q is already used on line %d", b.ID, first)
		}
		if len(p.Buffers) == maxCSVBuffers {
			err = fmt.Errorf("the CSV has more than %d buffers", maxCSVBuffers)
		}
		lineOf[b.ID], p.Buffers = line, append(p.Buffers, b)
		return atLine(line, err)
	}
	// Each row is added when the next is read, since the last may hold totals.
	var last []string
	var lastLine int
	err := h.eachRow(body, func(line int, cells []string) (err error) {
		if last != nil {
			err = add(lastLine, last, false)
		}
		last, lastLine = append(last[:0], cells...), line
		return err
	})
	if err == nil && last != nil {
		err = add(lastLine, last, true)
	}
	if err != nil {
		return Problem{}, err
	}
	return p, nil
}

func atLine(line int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("line %d: %w", line, err)
}

// eachRow visits the rows that are not blank. It reuses the slice of cells.
func (h header) eachRow(body []byte, visit func(line int, cells []string) error) error {
	source := &io.LimitedReader{R: bytes.NewReader(body)}
	rows := h.reader(source)
	for {
		start := rows.InputOffset()
		source.N = maxRowBytes + 64<<10 // more than rows reads ahead, so only a row past the limit is cut short
		cells, err := rows.Read()
		if rows.InputOffset()-start > maxRowBytes {
			return longRow(h.line + 1 + bytes.Count(body[:start], []byte("\n")))
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
			return atLine(h.line+syntax.StartLine, syntax.Err)
		}
		if blank(cells) || len(cells) == 1 && strings.TrimSpace(cells[0]) == "```" { // the end of a Markdown code block
			continue
		}
		line, _ := rows.FieldPos(0)
		if err := visit(h.line+line, cells); err != nil {
			return err
		}
	}
}

func longRow(line int) error {
	return fmt.Errorf("line %d: the row is longer than %d MiB", line, maxRowBytes>>20)
}

func blank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(c string) bool { return strings.TrimSpace(c) != "" })
}

type header struct {
	line      int
	separator rune
	names     []string
	columns   []int // those that are read, so that a short row costs little under a wide header
}

func (h header) reader(source io.Reader) *csv.Reader {
	r := csv.NewReader(source)
	r.ReuseRecord = true
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace = h.separator, -1, h.separator != '\t'
	return r
}

// findHeader returns the first line that names all the columns, and what follows it.
func findHeader(data []byte) (h header, body []byte, err error) {
	required := []string{"id", "lower", "upper", "size"}
	err = errors.New("there is no header with the columns id, lower, upper and size")
	for titles := 0; len(data) > 0 && titles < maxTitleLines; {
		var text []byte
		text, data, _ = bytes.Cut(data, []byte("\n"))
		h.line++
		if len(bytes.Trim(text, ",;\t\r \"")) == 0 {
			continue
		}
		titles++
		if len(text) > maxRowBytes {
			return h, nil, longRow(h.line)
		}
		for _, h.separator = range ",;\t" {
			h.names, _ = h.reader(bytes.NewReader(text)).Read() // a line that is not CSV is no header
			for i, name := range h.names {
				h.names[i] = strings.ToLower(strings.TrimSpace(name))
			}
			missing := slices.DeleteFunc(slices.Clone(required), func(name string) bool { return slices.Contains(h.names, name) })
			if len(missing) == 0 {
				err = h.findColumns(append(required, "alignment"))
				return h, data, err
			}
			if len(missing) <= len(required)/2 {
				err = fmt.Errorf("line %d: the header lacks the column %s", h.line, strings.Join(missing, " and "))
			}
		}
	}
	return h, nil, err
}

func (h *header) findColumns(known []string) error {
	for i, name := range h.names {
		if !slices.Contains(known, name) {
			continue
		}
		if slices.Contains(h.names[:i], name) {
			return fmt.Errorf("line %d: the header has the column %s twice", h.line, name)
		}
		h.columns = append(h.columns, i)
	}
	return nil
}

func (h header) buffer(cells []string) (b Buffer, err error) {
	if !blank(cells[min(len(h.names), len(cells)):]) {
		return b, fmt.Errorf("%d cells, but the header has %d", len(cells), len(h.names))
	}
	for _, i := range h.columns {
		name, cell := h.names[i], cellAt(cells, i)
		switch name {
		case "id":
			b.ID = cell
			if strings.HasPrefix(cell, "'") && needsMark(cell[1:]) {
				b.ID = cell[1:]
			}
			if cell == "" {
				err = errors.New("is empty")
			}
		case "lower":
			b.Lower, err = h.number(cell)
		case "upper":
			b.Upper, err = h.number(cell)
		case "size":
			b.Size, err = h.number(cell)
		case "alignment":
			if cell != "" {
				b.Alignment, err = h.number(cell)
			}
		}
		if err != nil {
			return b, fmt.Errorf("%s %w", name, err)
		}
	}
	return b, nil
}

// cellAt returns "" past the end of a short row.
func cellAt(cells []string, column int) string {
	if column >= len(cells) {
		return ""
	}
	return strings.TrimSpace(cells[column])
}

// needsMark reports whether a spreadsheet could take id for a formula, or whether
// ReadCSV would take its own apostrophe for the mark that prevents that.
func needsMark(id string) bool {
	id = strings.TrimLeft(id, "' \t\r\n")
	return id != "" && strings.ContainsAny(id[:1], "=+-@")
}

// WriteCSV writes p as [ReadCSV] reads it, with a column of offsets. An ID that a
// spreadsheet would run as a formula gets an apostrophe in front, which ReadCSV drops.
func WriteCSV(w io.Writer, p Problem, offsets []int64) error {
	if len(offsets) != len(p.Buffers) {
		return invalid("%d offsets for %d buffers", len(offsets), len(p.Buffers))
	}
	aligned := slices.ContainsFunc(p.Buffers, func(b Buffer) bool { return b.Alignment > 1 })
	out := csv.NewWriter(w)
	row := func(id, lower, upper, size, alignment, offset string) {
		cells := []string{id, lower, upper, size, alignment, offset}
		if !aligned {
			cells = slices.Delete(cells, 4, 5)
		}
		_ = out.Write(cells) // out.Error reports it
	}
	text := func(n int64) string { return strconv.FormatInt(n, 10) }
	row("id", "lower", "upper", "size", "alignment", "offset")
	for i, b := range p.Buffers {
		if needsMark(b.ID) {
			b.ID = "'" + b.ID
		}
		row(b.ID, text(b.Lower), text(b.Upper), text(b.Size), text(max(b.Alignment, 1)), text(offsets[i]))
	}
	out.Flush()
	return out.Error()
}
