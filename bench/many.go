package main

import (
	"fmt"

	"github.com/bloomd-io/bloomd/bench/internal/load"
)

// manyRows are about a million default filters, of one item each or of ten. Only with more than four has a filter its bitmap.
func manyRows() []row {
	job := func(name string, items uint32, take trial) serverJob {
		return serverJob{setup: setup{name: name}, filter: filter{keys: 1e6, items: items}, trial: take}
	}
	// The restart leaves the peer without its append-only file, so expiry gets new servers.
	expiry := job("expiry", 1, expireAll)
	expiry.changesFilter = true
	return []row{
		{name: "many/memory", unit: bytesUsed, target: 1, once: true, job: job("many", 1, residentMemory)},
		{name: "many/scan", unit: seconds, target: 1, job: job("many", 1, scanAll)},
		{name: "many/snapshot", unit: seconds, target: 1, job: job("many", 1, changeAllAndSave)},
		{name: "many/restart", unit: seconds, target: 1, job: job("many", 1, restart)},
		{name: "many/expiry", unit: seconds, target: 1, once: true, job: expiry},
		{name: "many/10-items-memory", unit: bytesUsed, target: 1.5, once: true, job: job("ten", 10, residentMemory)},
		{name: "many/10-items-snapshot", unit: seconds, target: 1, job: job("ten", 10, changeAllAndSave)},
		{name: "many/10-items-restart", unit: seconds, target: 1, job: job("ten", 10, restart)},
	}
}

func scanAll(s *server) (sample, error) {
	return s.timed(func() error {
		seen := 0
		for cursor := "0"; ; {
			reply, err := s.control.Call("SCAN", cursor, "COUNT", "1000")
			if err != nil {
				return err
			}
			page := reply.Elements()
			seen += len(page[1].Elements())
			if cursor = page[0].Text(); cursor == "0" {
				break
			}
		}
		if seen < s.filter.keys {
			return fmt.Errorf("SCAN gave %d of %d keys", seen, s.filter.keys)
		}
		return nil
	})
}

// changeAllAndSave touches every filter first, since bloomd would otherwise have nothing to write.
func changeAllAndSave(s *server) (sample, error) {
	// With a longer journal, a snapshot could start by itself and leave less for the timed one.
	if err := s.call("SAVE"); err != nil {
		return sample{}, err
	}
	item := s.filter.kind.Item(s.takeIDs(1))
	if err := s.each(s.filter.keys, func(i int) []string { return []string{"BF.MADD", load.NumberedKey(i), item} }); err != nil {
		return sample{}, err
	}
	if err := s.settle(); err != nil {
		return sample{}, err
	}
	return s.timed(func() error { return s.call("SAVE") })
}

// expireAll gives the time from the first PEXPIRE until the server, left alone, has freed the last filter.
func expireAll(s *server) (sample, error) {
	return s.timed(func() error {
		if err := s.each(s.filter.keys, func(i int) []string { return []string{"PEXPIRE", load.NumberedKey(i), "1000"} }); err != nil {
			return err
		}
		return poll(func() (bool, error) {
			info, err := s.control.Info()
			return info["expired_keys"] == decimal(s.filter.keys), err
		})
	})
}
