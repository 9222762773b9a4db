package persist

import (
	"errors"
	"testing"

	"github.com/bloomd-io/bloomd/internal/keyspace"
)

// A step of the workload is a change or, if it is nil, a snapshot.
type step = change

var save step

// workload has growth, every kind of change, and snapshots that replace tables,
// overlay them, commit in several batches and compact.
func workload() []step {
	inDatabase := func(db int, do change) change {
		return func(s *keyspace.Session) error {
			s.Select(db)
			defer s.Select(0)
			return do(s)
		}
	}
	return []step{
		add("grows", 0, 90),
		add("grows", 90, 400),
		reserve("large", 400_000),
		add("large", 0, 300),
		inDatabase(3, add("elsewhere", 0, 20)),
		save,
		add("large", 300, 301),
		add("grows", 400, 900),
		reserve("part", 1000),
		add("part", 0, 50),
		save,
		func(s *keyspace.Session) error { return s.Merge([]byte("union"), [][]byte{[]byte("part")}, false) },
		add("large", 301, 600),
		func(s *keyspace.Session) error {
			_, err := s.SetExpiry([]byte("union"), 4_000_000_000_000, func(int64) bool { return true })
			return err
		},
		remove("part"),
		save,
		add("large", 600, 603),
		func(s *keyspace.Session) (err error) {
			refusal := s.Transact(keyspace.Claim{Bytes: 8 << 10}, func() { err = errors.Join(add("one", 0, 10)(s), add("other", 0, 200)(s)) })
			err = errors.Join(err, refusal)
			return err
		},
		func(s *keyspace.Session) error {
			_, err := s.Rename([]byte("other"), []byte("grows"), true)
			return err
		},
		func(s *keyspace.Session) error { return s.Clear([]byte("one")) },
		save,
		save,
		remove("large"),
		inDatabase(3, func(s *keyspace.Session) error { return s.Flush(false) }),
		add("large", 0, 5),
		save,
		add("one", 10, 30),
	}
}

// expectedStates returns the state before the workload and after each step, from a keyspace without a disk.
func expectedStates(t testing.TB) []string {
	ks := keyspace.New(keyspace.Options{})
	ks.Start(nil)
	defer ks.Close()
	states := []string{""}
	for _, step := range workload() {
		if step != nil {
			must(t, commit(ks.NewSession(), step))
		}
		states = append(states, state(t, ks))
	}
	return states
}
