package ctl

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/artifactd/artifactd/artifact"
)

// A ListFilter says which codes to list. A field that is zero keeps them all.
type ListFilter struct {
	Pattern   string // part of a name or label; with * or ?, the whole of one
	Job       string
	OlderThan time.Duration
	UnusedFor time.Duration
	// All also lists the unnamed codes of jobs whose entries are all closed, and only wait to expire.
	All bool
}

// List summarises the codes that pass a filter, in the order of their names.
func (s *Session) List(ctx context.Context, filter ListFilter) ([]artifact.Summary, error) {
	codes, err := s.Store.List(ctx)
	if err != nil {
		return nil, err
	}
	pattern, now := compilePattern(filter.Pattern), time.Now()
	before := func(t time.Time, age time.Duration) bool { return !t.IsZero() && now.Sub(t) >= age }
	codes = slices.DeleteFunc(codes, func(c artifact.Summary) bool {
		fromJob := IsJobLanguage(c.Language)
		switch {
		case !filter.All && fromJob && len(c.Names)+c.Precompiled+c.JIT == 0,
			filter.Job != "" && !slices.Contains(c.Jobs, filter.Job),
			filter.OlderThan > 0 && !before(c.Time, filter.OlderThan),
			filter.UnusedFor > 0 && (!fromJob || !before(latest(c.Time, c.LastHit), filter.UnusedFor)): // only jobs report hits
			return true
		}
		return !pattern.MatchString(c.Label) && !slices.ContainsFunc(c.Names, pattern.MatchString)
	})
	slices.SortStableFunc(codes, func(a, b artifact.Summary) int {
		return cmp.Or(slices.Compare(NamesOrLabel(a), NamesOrLabel(b)), cmp.Compare(a.Language, b.Language))
	})
	return codes, nil
}

// compilePattern reads a glob whose * also matches a slash, unlike that of [path.Match].
func compilePattern(pattern string) *regexp.Regexp {
	quoted := regexp.QuoteMeta(strings.ToValidUTF8(pattern, "\ufffd"))
	if strings.ContainsAny(pattern, "*?") {
		quoted = "^" + strings.NewReplacer(`\\`, `\\`, `\*`, ".*", `\?`, ".").Replace(quoted) + "$"
	}
	return regexp.MustCompile("(?is)" + quoted)
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// NamesOrLabel returns what to call a code: its names, or else its label, if it has one.
func NamesOrLabel(c artifact.Summary) []string {
	if len(c.Names) == 0 && c.Label != "" {
		return []string{c.Label}
	}
	return c.Names
}

// A Job sums up the codes for which a job has valid entries. A code that two jobs have published to counts for both.
type Job struct {
	Name         string    `json:"job"` // empty for the codes whose entries name none
	Codes        int       `json:"codes"`
	Bytes        int64     `json:"bytes"`
	Time         time.Time `json:"time,omitzero"` // of its newest entry
	Hits         int64     `json:"hits"`
	SecondsSaved float64   `json:"seconds_saved"`
	LastHit      time.Time `json:"last_hit,omitzero"`

	Summaries []artifact.Summary `json:"-"`
}

// ByJob groups the codes of jobs, in the order of the jobs' names. It leaves out other jobs than only, unless that is empty.
func ByJob(codes []artifact.Summary, only string) []Job {
	byName := map[string]Job{}
	for _, c := range codes {
		names := c.Jobs
		if len(names) == 0 && IsJobLanguage(c.Language) {
			names = []string{""}
		}
		for _, name := range names {
			if j := byName[name]; only == "" || name == only {
				byName[name] = Job{
					Name: name, Codes: j.Codes + 1, Bytes: j.Bytes + c.Bytes, Time: latest(j.Time, c.Time),
					Hits: j.Hits + c.Hits, SecondsSaved: j.SecondsSaved + c.SecondsSaved, LastHit: latest(j.LastHit, c.LastHit),
					Summaries: append(j.Summaries, c),
				}
			}
		}
	}
	jobs := slices.AppendSeq([]Job{}, maps.Values(byName))
	slices.SortFunc(jobs, func(a, b Job) int { return cmp.Compare(a.Name, b.Name) })
	return jobs
}
