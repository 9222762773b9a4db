package replica

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheLogHoldsBackOnlyTheMakerOfABacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, log := newReign(t.Context(), 1, 0), recordLog{new(machine)}
		log.m.reign.Store(r)
		began := time.Now()
		if err := log.Wait(log.Append(make([]byte, 100))); err != nil || time.Since(began) != 0 {
			t.Errorf("a small record waited %v: %v", time.Since(began), err)
		}
		time.AfterFunc(time.Second, func() { r.commit(2) })
		if err := log.Wait(log.Append(make([]byte, 3*maxEntry))); err != nil || time.Since(began) != time.Second {
			t.Errorf("a large record waited %v, not until its commit: %v", time.Since(began), err)
		}
	})
}
