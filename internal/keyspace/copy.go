package keyspace

import "github.com/bloomd-io/bloomd/internal/filter/stack"

// A Copy asks for a filter of the selected database under another name.
type Copy struct {
	Source, Destination []byte
	DB                  int // the destination's
	Replace             bool
}

// Copy makes a filter with the source's layers, window and expiry time, or changes nothing.
// It returns ErrNotFound for a missing source, and ErrExists for a destination that it may not replace.
//
// A large one goes in steps, as a merge does: see staging.go. It holds all that the source held at its start.
func (s *Session) Copy(c Copy) error {
	from := s.DB()
	defer s.Select(from)
	return s.retryMerge(func() error {
		job, err := s.beginCopy(from, c)
		if job != nil {
			err = s.copyInSteps(job, c.Replace)
			s.endMerge(job.merge)
		}
		return err
	})
}

// A copyJob is a copy that goes in steps. Its merge has the source as its one input.
type copyJob struct {
	merge       *merge
	description stack.Description
	expireAt    int64
}

// beginCopy returns a copy that has to go in steps, and does any other itself. It leaves the destination's database selected.
func (s *Session) beginCopy(from int, c Copy) (*copyJob, error) {
	defer s.endWrite(exclusive)
	if err := s.beginWrite(exclusive, KeyClaim(c.Destination, 1)); err != nil {
		return nil, err
	}
	s.Select(from)
	source, err := s.findWhole(c.Source)
	if err != nil {
		return nil, err
	}
	s.Select(c.DB)
	if err := s.checkMerging(c.Destination); err != nil {
		return nil, err
	}
	description := source.stack.Describe()
	switch {
	case s.find(c.Destination) != nil && !c.Replace:
		return nil, ErrExists
	case s.atomic || description.Bytes() <= smallMerge:
		if err := s.cover(RestoreClaim(c.Destination, description)); err != nil {
			return nil, err
		}
		return nil, s.createFilled(c.Destination, source.expireAt, description, func(filter *stack.Stack) {
			for copier := stack.NewCopier(&source.stack, description); !copier.Step(filter, &s.writer); {
			}
		})
	}
	m, err := s.k.merges.begin(&merge{name: name{s.db, string(c.Destination)}, inputs: []*entry{source}})
	if err != nil {
		return nil, err
	}
	return &copyJob{m, description, source.expireAt}, nil
}

func (s *Session) copyInSteps(job *copyJob, replace bool) error {
	m, source := job.merge, job.merge.inputs[0]
	if err := s.stage(m, job.description); err != nil {
		return err
	}
	copier := stack.NewCopier(&source.stack, job.description)
	err := s.fillResult(m, stepClaim, func() (done bool, err error) {
		if !copier.Step(&m.result.stack, &s.writer) {
			return false, nil
		}
		// This holds two entry locks. It cannot deadlock, since nobody else locks the result together with another entry.
		source.mu.Lock()
		defer source.mu.Unlock()
		if err := s.cover(BitsClaim(0, len(job.description.Layers))); err != nil {
			return false, err
		}
		copier.Recount(&m.result.stack, &s.writer)
		return true, nil
	})
	if err != nil {
		return err
	}
	return s.placeFilled(m, job.expireAt, replace)
}
