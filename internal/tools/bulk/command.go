package bulk

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// A Filter is a key on a server.
type Filter struct {
	Client *redis.Client
	Key    string
}

// A sender sends the items of groups to a filter, one command at a time.
type sender struct {
	Filter
	args []any
}

// A command says whether it may be sent twice, however the client is set up.
type command struct {
	*redis.SliceCmd
	once bool
}

func (c command) NoRetry() bool { return c.once }

// A refusal is the error that ends an array of answers. Its item and those after it were not added.
type refusal struct{ error }

func (s *sender) lookUp(ctx context.Context, g group) (found []bool, err error) {
	return s.send(ctx, g, false, "BF.MEXISTS", s.Key)
}

// add returns an answer for each item, or an error and the answers before it. Unless once is set, a
// cluster's client repeats an add whose reply was lost, and the answers may then say that nothing is new.
func (s *sender) add(ctx context.Context, g group, once bool) (added []bool, err error) {
	// NOCREATE, or a filter deleted halfway would come back without the earlier lines.
	return s.send(ctx, g, once, "BF.INSERT", s.Key, "NOCREATE", "ITEMS")
}

func (s *sender) send(ctx context.Context, g group, once bool, words ...any) ([]bool, error) {
	s.args = append(s.args[:0], words...)
	for _, b := range g {
		for i := range b.Items {
			s.args = append(s.args, &b.Items[i]) // A pointer needs no allocation to become an interface.
		}
	}
	defer clear(s.args) // so that the items can be collected
	command := command{redis.NewSliceCmd(ctx, s.args...), once}
	if err := s.Client.Process(ctx, command); err != nil {
		return nil, err
	}
	replies, items := command.Val(), len(s.args)-len(words)
	if len(replies) > items {
		return nil, errors.New("the server's reply is too long")
	}
	answers := make([]bool, len(replies))
	for i, reply := range replies {
		number, ok := reply.(int64)
		if answers[i] = number != 0; ok {
			continue
		}
		if err, ok := reply.(error); ok && i == len(replies)-1 {
			return answers[:i], refusal{err}
		}
		return answers[:i], fmt.Errorf("%v", reply)
	}
	if len(replies) < items {
		return answers, errors.New("the server's reply is too short")
	}
	return answers, nil
}

func isMissing(err error) bool { return redis.HasErrorPrefix(err, "not found") }

// exists tells a missing filter from an empty one, which a lookup does not.
func (f Filter) exists(ctx context.Context) (bool, error) {
	err := f.Client.BFInfo(ctx, f.Key).Err()
	if err != nil && !isMissing(err) {
		return false, fmt.Errorf("looking at the filter: %w", err)
	}
	return err == nil, nil
}

// stopped says how far the work got.
func stopped(line int64, done string, err error) error {
	return fmt.Errorf("stopped at line %d, with all lines before it %s: %w", line, done, err)
}
