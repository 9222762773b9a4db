package commands

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/rdb"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

// Redis's texts. Tools compare the whole text of BUSYKEY, not only its code.
const (
	errBusyKey  = resp.Error("BUSYKEY Target key name already exists.")
	errChecksum = resp.Error("ERR DUMP payload version or checksum are wrong")
)

// DUMP key
func dumpFilter(s *session.Session, args [][]byte) error {
	err := s.Keys.DumpPayload(args[1], func(size uint64) ([]byte, error) {
		if limit := s.Engine.Options.MaxReply; size > uint64(limit) {
			return nil, fmt.Errorf("the filter takes %d bytes, and a reply at most %d: use BF.SCANDUMP or bloomd copy", size, limit)
		}
		if !s.AffordReply(int64(size)) {
			return nil, session.ErrNoRoom
		}
		reply := fmt.Appendf(s.Reply.Buffer, "$%d\r\n", size)
		start, end := len(reply), len(reply)+int(size)
		s.Reply.Buffer = append(slices.Grow(reply, int(size)+2)[:end], "\r\n"...)
		return s.Reply.Buffer[start:end], nil
	})
	if errors.Is(err, keyspace.ErrNotFound) {
		s.Reply.Null()
		return nil
	}
	return err
}

// RESTORE key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]
func restore(s *session.Session, args [][]byte) error {
	r, err := parseRestore(args, s.Keys.Exists)
	if err != nil {
		return err
	}
	if r.Payload, err = rdb.ParsePayload(args[3]); errors.Is(err, rdb.ErrChecksum) {
		return errChecksum
	} else if err != nil {
		return resp.Errorf("Bad data format: %v", err)
	}
	if err = s.Keys.RestorePayload(r); errors.Is(err, keyspace.ErrExists) {
		return errBusyKey
	}
	return okUnless(s, err)
}

// parseRestore reads all but the payload, and finds faults in the order that Redis does.
func parseRestore(args [][]byte, exists func(key []byte) bool) (r keyspace.Restoration, err error) {
	r.Key = args[1]
	from, hinted := fromNow, false
	for options := args[4:]; len(options) > 0; options = options[1:] {
		switch {
		case resp.Is(options[0], "replace"):
			r.Replace = true
		case resp.Is(options[0], "absttl"):
			from = fromEpoch
		case len(options) == 1 || hinted:
			return r, errSyntax
		default:
			if err := checkEvictionHint(options[0], options[1]); err != nil {
				return r, err
			}
			options, hinted = options[1:], true
		}
	}
	switch ttl, ok := resp.ParseInt(args[2]); {
	case !r.Replace && exists(r.Key):
		return r, errBusyKey
	case !ok:
		return r, errNotInteger
	case ttl < 0:
		return r, resp.Errorf("Invalid TTL value, must be >= 0")
	case ttl > 0:
		if r.ExpireAt = from() + ttl; r.ExpireAt < 0 {
			return r, errors.New("invalid expire time in 'restore' command")
		}
	}
	return r, nil
}

// checkEvictionHint checks an option that has no effect, since no filter is ever evicted.
func checkEvictionHint(option, value []byte) error {
	switch n, ok := resp.ParseInt(value); {
	case !resp.Is(option, "idletime") && !resp.Is(option, "freq"):
		return errSyntax
	case !ok:
		return errNotInteger
	case resp.Is(option, "idletime") && n < 0:
		return resp.Errorf("Invalid IDLETIME value, must be >= 0")
	case resp.Is(option, "freq") && (n < 0 || n > math.MaxUint8):
		return resp.Errorf("Invalid FREQ value, must be >= 0 and <= 255")
	}
	return nil
}
