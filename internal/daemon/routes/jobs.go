package routes

import (
	"net/http"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/service"
)

const (
	defaultLimit = "100"
	maxReport    = 1 << 20 // about 10,000 hits
)

type listedEntry struct {
	ID artifact.Digest `json:"id"`
	artifact.Record
}

type entryList struct {
	Entries []listedEntry `json:"entries"`
}

func entries(codes service.CodeReader, r *http.Request) (entryList, error) {
	query := r.URL.Query()
	limit, err := limitOf(r)
	if err != nil {
		return entryList{}, err
	}
	records, err := codes.Entries(r.Context(), artifact.OriginFilter{Job: query.Get("job"), Label: query.Get("label")}, limit)
	list := entryList{make([]listedEntry, len(records))}
	for i, record := range records {
		list.Entries[i] = listedEntry{record.ID(), record}
	}
	return list, err
}

func (h handlers) resetEntries(reader service.CodeReader, r *http.Request) (answer DropResult, err error) {
	request, err := DecodeExactly[struct {
		artifact.OriginFilter
		DryRun bool `json:"dry_run"`
	}](r)
	if err != nil {
		return answer, err
	}
	if request.DryRun {
		answer.Dropped, answer.Revision, err = reader.PreviewReset(r.Context(), request.OriginFilter)
		return answer, err
	}
	writer, err := h.service.CodeWriter(r.Context())
	if err == nil {
		answer.Dropped, answer.Revision, err = writer.ResetEntries(r.Context(), request.OriginFilter, false)
	}
	return answer, err
}

func report(observer service.Observer, r *http.Request) (OK, error) {
	r.Body = http.MaxBytesReader(nil, r.Body, maxReport)
	tally, err := wire.Decode[artifact.Tally](r)
	if err != nil {
		return OK{}, err
	}
	return OK{observer.ID()}, observer.Report(r.Context(), tally)
}
