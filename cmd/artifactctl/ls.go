package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/cli/ctl"
)

func lsCommand() *cli.Command {
	return &cli.Command{
		Name:      "ls",
		Usage:     "list the codes in the store, by job",
		ArgsUsage: "[PATTERN]",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "job", Usage: "only those for which job `NAME` has published"},
			&cli.StringFlag{Name: "older-than", Usage: "only those with no entry newer than `DURATION`, such as 12h or 30d"},
			&cli.StringFlag{Name: "unused-for", Usage: "only the codes of jobs with no hit and no new entry for `DURATION`"},
			&cli.BoolFlag{Name: "jobs", Usage: "print one line for each job", DisableDefaultText: true},
			&cli.BoolFlag{Name: "all", Usage: "also list a job's codes that have no valid entry left", DisableDefaultText: true},
		},
		Action: func(c *cli.Context) error { return storeAction(min(c.NArg(), 1), ls)(c) },
	}
}

func ls(inv *invocation, s *ctl.Session) error {
	filter := ctl.ListFilter{Pattern: inv.Args().First(), Job: inv.String("job"), All: inv.Bool("all")}
	var errAge, errUnused error
	filter.OlderThan, errAge = inv.age("older-than")
	filter.UnusedFor, errUnused = inv.age("unused-for")
	if err := cmp.Or(errAge, errUnused); err != nil {
		return err
	}
	codes, err := s.List(inv.ctx, filter)
	if err != nil {
		return err
	}
	jobs := ctl.ByJob(codes, filter.Job)
	if inv.Bool("jobs") {
		return inv.print(jobs, func(p *page) {
			p.row("JOB", "CODES", "SIZE", "AGE", "LAST HIT", "HITS", "SAVED")
			for _, j := range jobs {
				p.row(cmp.Or(j.Name, "-"), j.Codes, byteSize(j.Bytes), since(j.Time), since(j.LastHit), j.Hits, seconds(j.SecondsSaved))
			}
		})
	}
	return inv.print(codes, func(p *page) {
		models := slices.DeleteFunc(slices.Clone(codes), func(c artifact.Summary) bool { return len(c.Jobs) > 0 || ctl.IsJobLanguage(c.Language) })
		if len(models) > 0 || len(jobs) == 0 {
			p.row("CODE", "NAMES", "PRECOMPILED", "JIT", "SIZE")
		}
		for _, c := range models {
			p.row(c.Code.Short(), list(ctl.NamesOrLabel(c)), c.Precompiled, c.JIT, byteSize(c.Bytes))
		}
		for i := range jobs {
			if i > 0 || len(models) > 0 {
				p.line("")
			}
			listJob(p, &jobs[i])
		}
	})
}

func listJob(p *page, job *ctl.Job) {
	title := "job " + job.Name
	if job.Name == "" {
		title = "no job"
	}
	p.line("%s: %s, %s saved", title, byteSize(job.Bytes), seconds(job.SecondsSaved))
	p.row("CODE", "NAME", "LANGUAGE", "ENTRIES", "SIZE", "AGE", "PUBLISHER", "LAST HIT", "HITS", "SAVED")
	for _, c := range job.Summaries {
		p.row(c.Code.Short(), list(ctl.NamesOrLabel(c)), c.Language, c.Precompiled+c.JIT, byteSize(c.Bytes),
			since(c.Time), cmp.Or(publisher(c.Publisher, c.Host), "-"), since(c.LastHit), c.Hits, seconds(c.SecondsSaved))
	}
}

// age reads a flag that is a positive duration. It gives 0 if the flag is not set.
func (inv *invocation) age(name string) (time.Duration, error) {
	if !inv.IsSet(name) {
		return 0, nil
	}
	age, err := parseDuration(inv.String(name))
	if err != nil || age <= 0 {
		return 0, usagef("--%s is a positive duration such as 12h or 30d, not %q", name, inv.String(name))
	}
	return age, nil
}

// publisher gives the form "token@host", or the one of them that is known.
func publisher(token, host string) string {
	if token != "" && host != "" {
		return token + "@" + host
	}
	return token + host
}

// since gives the time that has passed in one unit, as in "3h", or "-" for the zero time.
func since(t time.Time) string {
	const day = 24 * time.Hour
	switch age := max(time.Since(t), 0); {
	case t.IsZero():
		return "-"
	case age < 2*time.Minute:
		return fmt.Sprintf("%ds", age/time.Second)
	case age < 2*time.Hour:
		return fmt.Sprintf("%dm", age/time.Minute)
	case age < 2*day:
		return fmt.Sprintf("%dh", age/time.Hour)
	default:
		return fmt.Sprintf("%dd", age/day)
	}
}

// seconds gives a time in the largest unit that suits it, as in "1.5h".
func seconds(s float64) string {
	switch {
	case s < 120:
		return fmt.Sprintf("%.1fs", s)
	case s < 2*3600:
		return fmt.Sprintf("%.1fm", s/60)
	default:
		return fmt.Sprintf("%.1fh", s/3600)
	}
}
