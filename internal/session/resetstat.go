package session

// ResetStats makes the counters of [Session.Stats] start again from 0. Those of
// [Engine.Stats] go on, so that Prometheus sees no counter go backwards.
func (s *Session) ResetStats() {
	s.publish()
	baseline := s.Engine.StatsWith(s.Keys.Stats())
	s.Engine.baseline.Store(&baseline)
}

// Stats is [Engine.Stats] for a handler. It includes the batch so far, and counts from the last reset.
func (s *Session) Stats() Stats {
	s.publish()
	baseline := s.Engine.baseline.Load() // first, so that it is the earlier of the two
	stats := s.Engine.StatsWith(s.Keys.Stats())
	if baseline != nil {
		stats.subtract(baseline)
	}
	return stats
}

func (s *Stats) subtract(base *Stats) {
	s.add(&base.Counters, minus)
	for name, before := range base.Commands {
		command := s.Commands[name]
		if command.add(&before, minus); command.used() {
			s.Commands[name] = command
		} else {
			delete(s.Commands, name)
		}
	}
	for i, count := range base.ErrorsByCode {
		s.ErrorsByCode[i] -= count
	}
	s.Accepted -= base.Accepted
	s.Rejected -= base.Rejected
	s.Keyspace.Expired -= base.Keyspace.Expired
	s.Buffers.Waits -= base.Buffers.Waits
	s.Buffers.Refusals -= base.Buffers.Refusals
	s.Buffers.Evictions -= base.Buffers.Evictions
	s.Storage.Saves -= base.Storage.Saves
	s.Storage.SaveFailures -= base.Storage.SaveFailures
	s.Storage.Syncs -= base.Storage.Syncs
	s.Storage.WrittenBytes -= base.Storage.WrittenBytes
}
