package commands

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/session"
)

// RedisBloom's texts, of which some have no code.
const (
	errCannotExpand    = resp.Error("Nonscaling filters cannot expand")
	errUnknownArgument = resp.Error("Unknown argument received")
)

var errBadWindow = resp.Error(fmt.Sprintf("ERR window must be a number of seconds in the range [%g, %.0f]", stack.MinWindow.Seconds(), stack.MaxWindow.Seconds()))

// A parameter is an option of BF.RESERVE or BF.INSERT that takes a number.
type parameter struct {
	name    string
	set     func(*stack.Params, []byte) error
	refusal resp.Error // BF.INSERT's one error for any bad value
}

var (
	errorRate = parameter{"error", setErrorRate, "Bad error rate"}
	capacity  = parameter{"capacity", setCapacity, "Bad capacity"}
	expansion = parameter{"expansion", setExpansion, "Bad expansion"}
	window    = parameter{"window", setWindow, errBadWindow}
)

func setErrorRate(params *stack.Params, text []byte) error {
	rate, ok := parseFloat(text)
	if !ok {
		return errors.New("bad error rate")
	}
	if rate <= 0 || rate >= 1 {
		return errors.New("error rate must be in the range (0.000000, 1.000000)")
	}
	params.ErrorRate = min(rate, stack.MaxErrorRate)
	return nil
}

func setCapacity(params *stack.Params, text []byte) error {
	n, err := parseBetween("capacity", text, 1, stack.MaxCapacity)
	params.Capacity = uint64(n)
	return err
}

func setExpansion(params *stack.Params, text []byte) error {
	n, err := parseBetween("expansion", text, 0, stack.MaxExpansion)
	params.Expansion = uint32(n)
	return err
}

func setWindow(params *stack.Params, text []byte) error {
	seconds, ok := parseFloat(text)
	if !ok || seconds < stack.MinWindow.Seconds() || seconds > stack.MaxWindow.Seconds() {
		return errBadWindow
	}
	params.Window = time.Duration(math.Round(seconds*1000)) * time.Millisecond
	return nil
}

func parseBetween(name string, text []byte, least, most int64) (int64, error) {
	n, ok := resp.ParseInt(text)
	if !ok {
		return 0, fmt.Errorf("bad %s", name)
	}
	if n < least || n > most {
		return 0, fmt.Errorf("%s must be in the range [%d, %d]", name, least, most)
	}
	return n, nil
}

// parseFloat refuses the underscores that Go allows between digits.
func parseFloat(text []byte) (float64, bool) {
	x, err := strconv.ParseFloat(string(text), 64)
	return x, err == nil && !math.IsNaN(x) && !slices.Contains(text, '_')
}

func findParameter(word []byte, among ...parameter) (parameter, bool) {
	for _, p := range among {
		if resp.Is(word, p.name) {
			return p, true
		}
	}
	return parameter{}, false
}

// BF.RESERVE key error_rate capacity [EXPANSION expansion] [NONSCALING] [WINDOW seconds]
func reserve(s *session.Session, args [][]byte) error {
	params, err := parseReserve(s.Engine.Options.Keyspace.Defaults(), args[2:])
	if err != nil {
		return err
	}
	return okUnless(s, s.Keys.Reserve(args[1], params))
}

func parseReserve(params stack.Params, args [][]byte) (stack.Params, error) {
	if err := setErrorRate(&params, args[0]); err != nil {
		return params, err
	}
	if err := setCapacity(&params, args[1]); err != nil {
		return params, err
	}
	var nonScaling, expands bool
	for options := args[2:]; len(options) > 0; options = options[1:] {
		p, ok := findParameter(options[0], expansion, window)
		switch {
		case resp.Is(options[0], "nonscaling"):
			nonScaling = true
		case !ok:
			return params, fmt.Errorf("unknown option '%s'", resp.Clip(options[0]))
		case len(options) == 1:
			return params, fmt.Errorf("no %s", p.name)
		default:
			options = options[1:]
			if err := p.set(&params, options[0]); err != nil {
				return params, err
			}
			expands = expands || p.name == expansion.name && params.Expansion > 0
		}
	}
	if nonScaling && expands {
		return params, errCannotExpand
	} else if nonScaling {
		params.Expansion = 0
	}
	return params, nil
}

// BF.INSERT key [CAPACITY capacity] [ERROR error_rate] [EXPANSION expansion] [NOCREATE] [NONSCALING] [WINDOW seconds] ITEMS item [item ...]
func insert(s *session.Session, args [][]byte) error {
	params := s.Engine.Options.Keyspace.Defaults()
	items, create, err := parseInsert(&params, args[2:])
	if err != nil {
		return err
	}
	ifMissing := &params
	if !create {
		ifMissing = nil
	}
	add(s, args[1], items, true, ifMissing)
	return nil
}

func parseInsert(params *stack.Params, args [][]byte) (items [][]byte, create bool, err error) {
	create, nonScaling := true, false
	for ; len(args) > 0 && !resp.Is(args[0], "items"); args = args[1:] {
		p, ok := findParameter(args[0], capacity, errorRate, expansion, window)
		switch {
		case resp.Is(args[0], "nocreate"):
			create = false
		case resp.Is(args[0], "nonscaling"):
			nonScaling = true
		case !ok:
			return nil, false, errUnknownArgument
		case len(args) > 1:
			if args = args[1:]; p.set(params, args[0]) != nil {
				return nil, false, p.refusal
			}
		}
	}
	if len(args) < 2 {
		return nil, false, session.WrongArity("bf.insert")
	}
	if nonScaling {
		params.Expansion = 0
	}
	return args[1:], create, nil
}
