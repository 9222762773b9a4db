package main

import (
	"path"
	"slices"
	"strings"

	"github.com/bloomd-io/bloomd/bench/internal/load"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// userRows compare a user with rules to the default user, on the same server. Where keys change, each request is checked by itself.
func userRows() (rows []row) {
	chosen := slices.DeleteFunc(wideRows(), func(r row) bool {
		return !strings.Contains(r.name, "-keys-") && !strings.Contains(r.name, "multi-exec")
	})
	for _, r := range slices.Concat(coreRows(), chosen) {
		job := r.job.(serverJob)
		job.trial, job.referenceName, job.reference = asUser(job.trial), "default user", job.trial
		rows = append(rows, row{name: "users/" + path.Base(r.name), target: 0.95, job: job})
	}
	return rows
}

// asUser has the load log in as a user whose last pattern is the one that matches.
func asUser(take trial) trial {
	return func(s *server) (sample, error) {
		if err := s.call("ACL", "SETUSER", "bench", "reset", "on", ">bench", "+@all", "-@dangerous", "~orders:*", "%R~shared:*", "~*:seen", "~"+load.Key+"*"); err != nil {
			return sample{}, err
		}
		dial := s.dial
		defer func() { s.dial = dial }()
		s.dial = func() (*harness.Client, error) {
			client, err := dial()
			if err == nil {
				_, err = client.Call("AUTH", "bench", "bench")
			}
			return client, err
		}
		return take(s)
	}
}
