package session

import (
	"bytes"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/script"
)

// The limits of a script. Those of one transaction share the time.
const (
	ScriptTime   = 5 * time.Second
	ScriptMemory = 64 << 20
)

const (
	errNotInScript   = resp.Error("ERR This Redis command is not allowed from script")
	errArityInScript = resp.Error("ERR Wrong number of args calling Redis command from script")
	errWriteInScript = resp.Error("ERR Write commands are not allowed from read-only scripts.")
	errScriptKilled  = resp.Error("ERR the script was ended, since its connection is being closed")

	// maxCachedScripts bounds the bytes in the cache of scripts.
	maxCachedScripts = 32 << 20
	// freeCallRoom is what a script's commands take without asking the budget. Only one script runs at a time.
	freeCallRoom = 256 << 10
	// fewItems is the most words of an add or a lookup whose reply and record are sure to fit freeCallRoom.
	fewItems = 256
)

// A scriptRun is the [script.Host] of the script that is running. An engine has one, guarded by the keyspace's locks.
type scriptRun struct {
	session  *Session
	runner   script.Runner
	keys     [][]byte // that the request declares
	nextKey  int      // where to look first among those
	db       int
	readOnly bool
	memory   int64 // that the script itself has asked for
	call     resp.Batch
	ahead    lookahead
}

// RunScript runs and answers a script as one step. Its writes stand if it fails by an error of its own,
// as in Redis. If it is ended, or they do not fit, they are taken back, with all of a transaction around it.
func (s *Session) RunScript(code *script.Script, keys, argv [][]byte, readOnly bool) (err error) {
	size := 0
	if readOnly = readOnly || code.NoWrites; !readOnly {
		size = int(SizeOf(keys)+SizeOf(argv)) + (1+len(keys)+len(argv))*resp.WordSize
	}
	for nested := s.isolated; ; {
		var merging <-chan struct{}
		failure := s.Transact(size, func() {
			if !nested && !readOnly {
				merging = s.Keys.Merging(func(key string) bool { return containsKey(keys, key) })
			}
			if merging == nil {
				err = s.Engine.script.run(s, code, keys, argv, readOnly)
			}
		})
		if failure != nil {
			return failure
		} else if merging == nil {
			return err
		}
		<-merging
	}
}

func containsKey(keys [][]byte, key string) bool {
	return slices.ContainsFunc(keys, func(named []byte) bool { return string(named) == key })
}

func (r *scriptRun) run(s *Session, code *script.Script, keys, argv [][]byte, readOnly bool) error {
	if s.Killed() {
		s.Keys.Abort(errScriptKilled)
		return nil
	}
	limits := script.Limits{Time: s.Engine.Options.ScriptTime, Memory: ScriptMemory}
	if t := s.transaction; t != nil {
		began := s.Engine.Uptime()
		limits.Spent = t.scriptTime
		defer func() { t.scriptTime += s.Engine.Uptime() - began }()
	}
	r.session, r.keys, r.nextKey, r.db, r.readOnly, r.memory = s, keys, 0, s.DB(), readOnly, 0
	if len(argv) >= shortRun { // fewer are prefetched with their pipeline
		r.ahead.argv = argv
	}
	prefetched := s.work.prefetched
	s.scripted = true
	ended, err := r.runner.Run(&s.Reply, code, keys, argv, r, limits)
	s.scripted, s.work.prefetched = false, prefetched
	r.session, r.keys, r.ahead = nil, nil, lookahead{}
	if s.DB() != r.db {
		s.Keys.Select(r.db)
	}
	if ended {
		s.logEndedScript(err)
		s.Keys.Abort(err)
	} else if !s.AffordReply(0) {
		s.Keys.Abort(ErrNoRoom)
	}
	return err
}

// KillScript ends the script that is running, whoever's it is.
func (e *Engine) KillScript() error { return e.script.runner.Kill() }

// Call sends a script's command down the pipeline. The script's own request has been routed, and will be awaited.
func (r *scriptRun) Call(args [][]byte, resp3 bool) ([]byte, error) {
	s := r.session
	start, clientRESP3, marks := len(s.Reply.Buffer), s.Reply.RESP3, len(s.marks)
	r.call.Append(args)
	s.Reply.RESP3 = resp3
	if c, err := r.admit(args); err != nil {
		s.Fail(err)
	} else if r.coverCall(c, args) {
		if s.forwarded && c.Is(ReadOnly) && !s.strayed {
			s.strayed = !r.declares(c.KeysOf(args))
		}
		if len(args) == 3 && c.Is(Itemized) {
			r.ahead.follow(s, args[1], args[2])
		}
		s.run(c, &r.call, 0)
	}
	if clear(r.call.At(0)); len(args) > fewItems {
		r.call = resp.Batch{}
	}
	r.call.Reset()
	reply := s.Reply.Buffer[start:]
	s.Reply.Buffer, s.Reply.RESP3, s.marks = s.Reply.Buffer[:start], clientRESP3, s.marks[:marks]
	if err := r.Interrupted(); err != nil {
		return nil, err
	}
	return reply, s.Keys.Failure()
}

func (r *scriptRun) Interrupted() error {
	if r.session.Killed() {
		return errScriptKilled
	}
	return nil
}

// admit is [Session.admit] with the further rules of a script, and Redis's error texts for them.
func (r *scriptRun) admit(args [][]byte) (*Command, error) {
	s := r.session
	switch c := s.table.commandAt(&r.call, 0); {
	case c == nil:
		if c, _ = s.table.Resolve(args); c != nil {
			return nil, errArityInScript
		}
		return nil, resp.Errorf("Unknown Redis command called from script: bloomd keeps only Bloom filters, and has no '%s'", resp.Clip(args[0]))
	case !c.Is(Write | ReadOnly | Scriptable):
		return nil, errNotInScript
	case r.readOnly && c.Is(Write):
		return nil, errWriteInScript
	}
	c, err := s.admit(&r.call, 0)
	if err != nil {
		err = errors.New("ACL failure in script: " + strings.TrimPrefix(err.Error(), "NOPERM "))
	}
	return c, err
}

// declares reports whether all keys are in the script's KEYS. A follower tracks only those for its client.
func (r *scriptRun) declares(keys [][]byte) bool {
	for _, key := range keys {
		missed := 0
		for ; missed < len(r.keys) && !bytes.Equal(r.keys[r.nextKey], key); missed++ {
			r.nextKey = (r.nextKey + 1) % len(r.keys)
		}
		if missed == len(r.keys) || r.session.DB() != r.db {
			return false
		}
	}
	return true
}

// coverCall gets the memory for a command, which no plan could know of. Without that it aborts the script.
func (r *scriptRun) coverCall(c *Command, args [][]byte) bool {
	var cost Cost
	if !c.Is(Itemized) || len(args) > fewItems {
		cost = (&planner{Session: r.session}).running(c, args)
		cost.Forwarded = 0
	}
	covered := r.cover(cost.Bytes())
	if !covered {
		r.session.Keys.Abort(script.ErrNoRoom)
	}
	return covered
}

// cover reports whether there is room for the script, its changes so far, and so many more bytes.
// What it takes from the budget stays until the next plan, for the scripts that follow in a pipeline.
func (r *scriptRun) cover(bytes int64) bool {
	s := r.session
	missing := r.memory + s.Keys.TransactionMemory() + bytes - freeCallRoom - s.scriptRoom
	if missing <= 0 || s.Client.Extend == nil {
		return true
	}
	if missing += freeCallRoom; !s.Client.Extend(missing) {
		s.Engine.Options.Budget.CountRefusal()
		return false
	}
	s.scriptRoom += missing
	return true
}

func (r *scriptRun) Afford(bytes int64) bool {
	r.memory += bytes
	return r.cover(0)
}

func (r *scriptRun) Permits(args [][]byte) (bool, error) {
	c, err := r.session.table.Resolve(args)
	return err == nil && r.session.permits(c, args), err
}

func (r *scriptRun) Log(level slog.Level, message string) {
	s := r.session
	s.log(s.Engine.events.scriptLog[level], slog.String("message", message))
}
