package replica

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestNobodyJoinsARoundThatHasBegun(t *testing.T) {
	var shared rounds[int]
	began, proceed, answers := make(chan int), make(chan struct{}), make(chan int)
	count := 0
	join := func() {
		answer, _ := shared.join(func() (int, error) {
			count++
			began <- count
			<-proceed
			return count, nil
		})
		answers <- answer
	}
	go join()
	<-began
	go join()
	go join()
	close(proceed)
	var got []int
	for len(got) < 3 {
		select {
		case <-began:
		case answer := <-answers:
			got = append(got, answer)
		}
	}
	if slices.Sort(got); got[0] != 1 || got[1] == 1 {
		t.Fatalf("got the answers of rounds %v: only the first caller may have round 1", got)
	}
}

func TestAWaitLastsAsLongAsEntriesAreCommitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReign(t.Context(), 1, 0)
		record := r.append(make([]byte, 10*maxEntry))
		go func() {
			for range 9 {
				time.Sleep(time.Second / 2)
				r.commit(0)
			}
			r.commit(record)
		}()
		if !r.wait(t.Context(), record, time.Second) {
			t.Fatal("gave up on a record that was making progress")
		}
		if r.wait(t.Context(), r.append([]byte("stuck")), time.Second) {
			t.Fatal("confirmed a record that was never committed")
		}
	})
}
