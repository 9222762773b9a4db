package commands

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/glob"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

const (
	// maxPattern keeps the time of a match linear in the key's length.
	maxPattern = 4096
	// keyPage is how many keys are read at a time to count or measure them.
	keyPage = 256
)

type scanOptions struct {
	cursor  uint64
	pattern []byte
	count   int
	wanted  bool // false if TYPE names another type than that of filters
}

func parseScan(args [][]byte) (options scanOptions, err error) {
	options = scanOptions{pattern: []byte("*"), count: 10, wanted: true}
	if options.cursor, err = strconv.ParseUint(string(args[1]), 10, 64); err != nil {
		return options, errors.New("invalid cursor")
	}
	if len(args)%2 != 0 {
		return options, errSyntax
	}
	for option, value := range pairs(args[2:]) {
		switch count, isNumber := resp.ParseInt(value); {
		case resp.Is(option, "match"):
			options.pattern = value
		case resp.Is(option, "type"):
			options.wanted = strings.EqualFold(string(value), filterType)
		case resp.Is(option, "count") && !isNumber:
			return options, errNotInteger
		case resp.Is(option, "count") && count > 0:
			options.count = int(min(count, math.MaxInt))
		default:
			return options, errSyntax
		}
	}
	return options, nil
}

// SCAN cursor [MATCH pattern] [COUNT count] [TYPE type]
func scan(s *session.Session, args [][]byte) error {
	options, err := parseScan(args)
	if err != nil {
		return err
	}
	keys, cursor, err := affordablePage(s, options)
	if err != nil {
		return err
	}
	if !options.wanted {
		keys = nil
	}
	s.Reply.Array(2)
	s.Reply.String(strconv.FormatUint(cursor, 10))
	s.Reply.Strings(keys)
	return nil
}

// affordablePage returns a page of SCAN, which is shorter than asked for if memory is short.
func affordablePage(s *session.Session, options scanOptions) (keys []string, next uint64, err error) {
	count := int(min(int64(options.count), max(s.ScratchRoom()/session.StringSize, keyPage)))
	for ; count > 0; count /= 2 {
		if keys, next, err = matchKeys(s, options.pattern, options.cursor, count); err != nil || s.AffordReply(keysReply(keys)) {
			return keys, next, err
		}
	}
	return nil, 0, session.ErrNoRoom
}

// KEYS pattern
func listKeys(s *session.Session, args [][]byte) error {
	keys, _, err := matchKeys(s, args[1], 0, math.MaxInt)
	if err != nil {
		return err
	} else if !s.AffordReply(keysReply(keys)) {
		return session.ErrNoRoom
	}
	s.Reply.Strings(keys)
	return nil
}

// matchKeys matches after it has let go of the keyspace, so that a slow pattern delays nobody else.
func matchKeys(s *session.Session, pattern []byte, cursor uint64, count int) (keys []string, next uint64, err error) {
	matches, err := matcher(pattern)
	if err != nil {
		return nil, 0, err
	}
	const overshoot = 8 // a scan ends with a whole bucket
	keys = make([]string, 0, min(count, s.Keys.Len())+overshoot)
	next = s.Keys.Scan(cursor, count, func(key string) { keys = append(keys, key) })
	return slices.DeleteFunc(keys, func(key string) bool { return !matches(key) || !s.User().Sees(key) }), next, nil
}

func matcher(pattern []byte) (func(string) bool, error) {
	if len(pattern) > maxPattern {
		return nil, fmt.Errorf("a pattern may have at most %d bytes", maxPattern)
	}
	text := string(pattern)
	return func(name string) bool { return glob.Match(text, name) }, nil
}

// DBSIZE
func dbSize(s *session.Session, _ [][]byte) error {
	s.Reply.Int(int64(countKeys(s)))
	return nil
}

// countKeys agrees with the user's SCAN, which is how a backup knows that it is whole.
func countKeys(s *session.Session) (count int) {
	if s.User().MayAccessAll(acl.AnyAccess) {
		return s.Keys.Len()
	}
	for cursor := uint64(0); ; {
		keys, next, _ := matchKeys(s, []byte("*"), cursor, keyPage)
		if count, cursor = count+len(keys), next; next == 0 {
			return count
		}
	}
}

func costKeys(s *session.Session, args [][]byte, cost session.Cost) session.Cost {
	cost.Add(keysCost(s, args[1], 0, math.MaxInt))
	return cost
}

// keysCost returns the cost of listing those among count keys that match a pattern.
func keysCost(s *session.Session, pattern []byte, cursor uint64, count int) (cost session.Cost) {
	cost.Scratch = int64(min(count, s.Keys.Len())) * session.StringSize
	for ; count > 0; count -= keyPage {
		keys, next, _ := matchKeys(s, pattern, cursor, min(count, keyPage))
		if cost.Reply += keysReply(keys); next == 0 {
			break
		}
		cursor = next
	}
	return cost
}

func keysReply(keys []string) (size int64) {
	for _, key := range keys {
		size += int64(len(key) + wordReply)
	}
	return size
}

// costScan extrapolates from the first keys. It asks for at most half of what
// one client can have, since SCAN may return fewer keys than were asked for.
func costScan(s *session.Session, args [][]byte, usual session.Cost) session.Cost {
	options, err := parseScan(args)
	if err != nil {
		return usual
	}
	cost := keysCost(s, options.pattern, options.cursor, min(options.count, keyPage))
	if pages := int64(min(options.count, s.Keys.Len())/keyPage + 1); options.count > keyPage {
		pages = max(min(pages, s.Engine.Options.Budget.Largest()/2/max(cost.Bytes(), 1)), 1)
		cost.Reply, cost.Scratch = cost.Reply*pages, cost.Scratch*pages
	}
	cost.Add(usual)
	return cost
}
