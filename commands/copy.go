package commands

import (
	"errors"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

// COPY source destination [DB index] [REPLACE]
func copyFilter(s *session.Session, args [][]byte) error {
	c, err := parseCopy(s.DB(), args)
	if err != nil {
		return err
	}
	if err = s.Keys.Copy(c); errors.Is(err, keyspace.ErrNotFound) || errors.Is(err, keyspace.ErrExists) {
		return flagUnless(s, false, nil)
	}
	return flagUnless(s, true, err)
}

func parseCopy(db int, args [][]byte) (c keyspace.Copy, err error) {
	c = keyspace.Copy{Source: args[1], Destination: args[2], DB: db}
	for options := args[3:]; len(options) > 0; options = options[1:] {
		switch {
		case resp.Is(options[0], "replace"):
			c.Replace = true
		case resp.Is(options[0], "db") && len(options) > 1:
			if c.DB, err = parseSelect(options); err != nil {
				return c, err
			}
			options = options[1:]
		default:
			return c, errSyntax
		}
	}
	if c.DB == db && string(c.Source) == string(c.Destination) {
		return c, errors.New("source and destination objects are the same")
	}
	return c, nil
}

// costCopy allows for one step. In a transaction the record is charged to maxmemory.
func costCopy(s *session.Session, args [][]byte, cost session.Cost) session.Cost {
	bitmap := min(filterSize(s, args[1]), stack.StepBytes)
	cost.Record, cost.Scratch = cost.Record+bitmap, cost.Scratch+min(bitmap, keyspace.ChunkSize)
	return cost
}
