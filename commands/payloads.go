package commands

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/rdb"
	"github.com/bloomd-io/bloomd/internal/resp"
)

// Redis's texts. Tools compare the first one whole.
const (
	errBusyKey  = resp.Error("BUSYKEY Target key name already exists.")
	errChecksum = resp.Error("ERR DUMP payload version or checksum are wrong")
)

// DUMP key
func (s *Session) dump(args [][]byte) error {
	err := s.keys.DumpPayload(args[1], func(size uint64) ([]byte, error) {
		if limit := s.engine.options.MaxReply; size > uint64(limit) {
			return nil, fmt.Errorf("the filter takes %d bytes, and a reply at most %d: use BF.SCANDUMP or bloomd copy", size, limit)
		}
		if !s.affordReply(int64(size)) {
			return nil, errNoRoom
		}
		reply := fmt.Appendf(s.reply.Buffer, "$%d\r\n", size)
		start, end := len(reply), len(reply)+int(size)
		s.reply.Buffer = append(slices.Grow(reply, int(size)+2)[:end], "\r\n"...)
		return s.reply.Buffer[start:end], nil
	})
	if errors.Is(err, keyspace.ErrNotFound) {
		s.reply.Null()
		return nil
	}
	return err
}

// RESTORE key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]
func (s *Session) restore(args [][]byte) error {
	r, err := parseRestore(args, s.keys.Exists)
	if err != nil {
		return err
	}
	if r.Payload, err = rdb.ParsePayload(args[3]); errors.Is(err, rdb.ErrChecksum) {
		return errChecksum
	} else if err != nil {
		return errorf("Bad data format: %v", err)
	}
	if err = s.keys.RestorePayload(r); errors.Is(err, keyspace.ErrExists) {
		return errBusyKey
	}
	return s.okUnless(err)
}

// parseRestore reads all but the payload, and finds faults in the order that Redis does.
func parseRestore(args [][]byte, exists func(key []byte) bool) (r keyspace.Restoration, err error) {
	r.Key = args[1]
	from, hinted := fromNow, false
	for options := args[4:]; len(options) > 0; options = options[1:] {
		switch {
		case is(options[0], "replace"):
			r.Replace = true
		case is(options[0], "absttl"):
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
		return r, errorf("Invalid TTL value, must be >= 0")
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
	case !is(option, "idletime") && !is(option, "freq"):
		return errSyntax
	case !ok:
		return errNotInteger
	case is(option, "idletime") && n < 0:
		return errorf("Invalid IDLETIME value, must be >= 0")
	case is(option, "freq") && (n < 0 || n > math.MaxUint8):
		return errorf("Invalid FREQ value, must be >= 0 and <= 255")
	}
	return nil
}

func forecastRestore(_ *Session, f *keyspace.Forecast, args [][]byte) {
	r, err := parseRestore(args, f.Exists)
	description, refusal := rdb.Describe(args[3])
	switch {
	case err != nil || refusal != nil:
	case r.ExpireAt != 0 && r.ExpireAt <= fromNow():
		f.Delete(r.Key)
	default:
		f.Restore(r.Key, description)
	}
}

func claimRestore(_ *Session, args [][]byte) keyspace.Claim {
	description, err := rdb.Describe(args[3])
	if err != nil {
		return keyspace.Claim{}
	}
	return keyspace.RestoreClaim(args[1], description)
}
