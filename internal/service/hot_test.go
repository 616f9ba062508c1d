package service

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyObjectsThatWereReadLatelyStayInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h hotCache
		for i := range 1000 {
			h.put(hotKey{Key: fmt.Sprint(i)}, &hotObject{})
			time.Sleep(hotPeriod / 10)
		}
		if held := len(h.young) + len(h.old); held < 10 || held > 22 {
			t.Errorf("it holds %d objects, want those of the last one or two periods", held)
		}
	})
}
