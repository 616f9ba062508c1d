package terminal

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestStoredTextStaysText(t *testing.T) {
	if got, want := Text("a\x1b[2J\r\n\u202e\x9b é 名'"), `a\x1b[2J\r\n\u202e\ufffd é 名'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestALogGetsFewLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		p := NewPrinter(&out)
		p.Progress("quick", 1, 2)
		p.Progress("quick", 2, 2)
		p.Progress("slow", 0, 0)
		for i := range int64(100) {
			time.Sleep(100 * time.Millisecond)
			p.Progress("slow", i+1, 100)
		}
		p.Logger().Warn("alone", "cause", "no\x1b quorum")
		if want := "slow\nslow 50% (5s)\nalone: no\\x1b quorum\n"; out.String() != want {
			t.Errorf("got %q, want %q", out.String(), want)
		}
	})
}

func TestATerminalsLineIsErasedBeforeAMessage(t *testing.T) {
	var out strings.Builder
	p := &Printer{w: &out, interactive: true}
	p.Progress("compiling", 0, 0)
	p.Say("done")
	if want := "compiling\r\x1b[Kdone\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
