package budget

import (
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

type lender struct{ spare int64 }

func (l *lender) Spare() int64      { return l.spare }
func (l *lender) Repay(bytes int64) { l.spare += bytes }
func (l *lender) Lend(bytes int64) bool {
	if bytes > l.spare {
		return false
	}
	l.spare -= bytes
	return true
}

func TestNoMoreIsGrantedThanThereIsAndAllComesBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const limit, spare = Minimum, 4 << 20
		filters := &lender{spare}
		b, leases, accounted := New(limit, filters), make([]Lease, 4), int64(0)
		for i := range leases {
			leases[i] = b.NewLease(func() {})
		}
		account := b.NewAccount(4096, 2)
		lease := func(t *rapid.T) *Lease { return &leases[rapid.IntRange(0, len(leases)-1).Draw(t, "lease")] }
		size := func(t *rapid.T) int64 {
			return rapid.Int64Range(1, 15).Draw(t, "size") << rapid.IntRange(10, 20).Draw(t, "scale")
		}
		covers := func(l *Lease, size int64, granted bool) {
			if granted != (l.Size() >= size) {
				t.Fatalf("a lease of %d bytes was told %t for %d", l.Size(), granted, size)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"try":    func(t *rapid.T) { l, n := lease(t), size(t); covers(l, n, l.Try(n)) },
			"shrink": func(t *rapid.T) { lease(t).Shrink(size(t)) },
			"cancel": func(t *rapid.T) { lease(t).Cancel() },
			"acquire": func(t *rapid.T) {
				l, n := lease(t), size(t)
				hadTurn, fits := l.HasTurn(), n <= b.Largest()
				granted, err := l.Acquire(n)
				if covers(l, n, granted); fits && err != nil || hadTurn && !granted && err == nil {
					t.Fatalf("%d bytes: got %t, %v", n, granted, err)
				}
			},
			"account": func(t *rapid.T) {
				if n := size(t); account.Resize(n) {
					accounted = n - 4096
				}
			},
			"": func(t *rapid.T) {
				total := accounted
				for i := range leases {
					total += leases[i].Size() - Allowance
				}
				if most := limit + spare - filters.spare; total > most || b.Stats().Used < total {
					t.Fatalf("%d bytes are granted of %d, and %d shown", total, most, b.Stats().Used)
				}
			},
		})
		account.Resize(0)
		for i := range leases {
			leases[i].Release()
		}
		if stats := b.Stats(); stats.Used != 0 || stats.Waiting != 0 || filters.spare != spare || !b.Ample() {
			t.Fatalf("left with %+v, and %d bytes to lend", stats, filters.spare)
		}
	})
}

// synctest fails the test if all clients wait, as they would after a deadlock or a lost notice.
func TestClientsThatGrowInStepsAllFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Minimum, nil)
		var clients sync.WaitGroup
		var used atomic.Int64
		for seed := range uint64(20) {
			clients.Go(func() {
				random, changed := rand.New(rand.NewPCG(seed, 0)), make(chan struct{}, 1)
				lease := b.NewLease(func() {
					select {
					case changed <- struct{}{}:
					default:
					}
				})
				for range 30 {
					if err := b.Connect(50 << 10); err != nil {
						t.Error(err)
					}
					held := int64(0)
					for size, goal := int64(1<<10), random.Int64N(5<<20)>>random.IntN(8); size < goal; size *= 2 {
						for granted, err := lease.Acquire(size); !granted && err == nil; granted, err = lease.Acquire(size) {
							<-changed
						}
						if lease.Size() < size || used.Add(size-held) > Minimum {
							t.Errorf("%d bytes were refused, or granted beyond the limit", size)
						}
						held = size
						time.Sleep(time.Duration(random.IntN(10)))
					}
					used.Add(-held)
					lease.Release()
					b.Disconnect(50 << 10)
				}
			})
		}
		clients.Wait()
		if b.Stats().Waits == 0 {
			t.Error("nobody had to wait")
		}
	})
}

func TestAConnectionWaitsForTheTurnToEndAndIsRefusedOnlyByOtherConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Minimum, nil)
		lease := b.NewLease(func() {})
		if granted, err := lease.Acquire(b.Largest()); !granted || lease.Contended() {
			t.Fatal(granted, err)
		}
		connected := make(chan error, 1)
		go func() { connected <- b.Connect(Minimum / 2) }()
		if synctest.Wait(); len(connected) > 0 || !lease.Contended() {
			t.Fatal("the connection did not wait, or the lease was not told")
		}
		lease.Release()
		if first, second := <-connected, b.Connect(Minimum/2); first != nil || !errors.Is(second, ErrFull) {
			t.Error(first, second)
		}
	})
}

func TestTheDefaultsLeaveRoomForTheRestOfTheProcess(t *testing.T) {
	for mebibytes, want := range map[int64][2]int64{0: {0, 0}, 128: {89, 8}, 256: {179, 28}, 512: {358, 102}, 1024: {716, 204}} {
		if filters, clients := Defaults(mebibytes << 20); [2]int64{filters >> 20, clients >> 20} != want {
			t.Errorf("%d MiB are divided into %d and %d", mebibytes, filters>>20, clients>>20)
		}
	}
}
