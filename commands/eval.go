package commands

import (
	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/script"
	"github.com/bloomd-io/bloomd/internal/session"
)

const errNoScript = resp.Error("NOSCRIPT No matching script. Please use EVAL.")

// scriptingCommands all run on a group's leader, so that all nodes answer from one cache.
func scriptingCommands() []*session.Command {
	const words = " numkeys [key [key ...]] [arg [arg ...]]"
	keys, fullAccess := session.KeyRange{Count: 2}, []acl.Access{acl.FullAccess}
	return []*session.Command{
		{Name: "eval", Syntax: "script" + words, Arity: -3, Flags: session.Scripted, Access: route.Write, Keys: keys, Needs: fullAccess, Run: eval(bySource, false), Cost: costEval, Summary: "Runs a Lua script as one step."},
		{Name: "evalsha", Syntax: "sha1" + words, Arity: -3, Flags: session.Scripted, Access: route.Write, Keys: keys, Needs: fullAccess, Run: eval(byDigest, false), Cost: costEval, Summary: "Runs a cached script."},
		{Name: "eval_ro", Syntax: "script" + words, Arity: -3, Flags: session.Scripted, Access: route.LeaderRead, Keys: keys, Run: eval(bySource, true), Cost: costEval, Summary: "Runs a script that may not write."},
		{Name: "evalsha_ro", Syntax: "sha1" + words, Arity: -3, Flags: session.Scripted, Access: route.LeaderRead, Keys: keys, Run: eval(byDigest, true), Cost: costEval, Summary: "Runs a cached script that may not write."},
		{Name: "script", Arity: -2, Summary: "Manages scripts.", Subcommands: []*session.Command{
			{Name: "script|load", Syntax: "script", Arity: 3, Access: route.LeaderRead, Run: scriptLoad, Cost: costScriptLoad, Summary: "Caches a script, and returns its SHA-1."},
			{Name: "script|exists", Syntax: "sha1 [sha1 ...]", Arity: -3, Access: route.LeaderRead, Run: scriptExists, Cost: costScriptExists, Summary: "Says of each script whether it is cached."},
			{Name: "script|flush", Syntax: "[ASYNC|SYNC]", Arity: -2, Access: route.LeaderRead, Run: scriptFlush, Summary: "Empties the cache of scripts."},
			{Name: "script|kill", Arity: 2, Access: route.LeaderRead, Run: scriptKill, Summary: "Ends the running script, and takes its writes back."},
			help("script"),
		}},
	}
}

// A scriptFinder returns the script that a request's first argument stands for.
type scriptFinder func(cache *script.Cache, word []byte) (*script.Script, error)

func bySource(cache *script.Cache, source []byte) (*script.Script, error) {
	return cache.Add(source, script.Evaluated)
}

func byDigest(cache *script.Cache, name []byte) (*script.Script, error) {
	if digest, ok := script.ParseDigest(name); ok {
		if code := cache.Get(digest); code != nil {
			return code, nil
		}
	}
	return nil, errNoScript
}

// EVAL script numkeys [key [key ...]] [arg [arg ...]], and EVALSHA and the _RO forms
func eval(find scriptFinder, readOnly bool) session.Handler {
	return func(s *session.Session, args [][]byte) error {
		count, ok := resp.ParseInt(args[2])
		switch {
		case !ok:
			return errNotInteger
		case count > int64(len(args)-3):
			return resp.Errorf("Number of keys can't be greater than number of args")
		case count < 0:
			return resp.Errorf("Number of keys can't be negative")
		}
		code, err := find(s.Engine.Scripts, args[1])
		if err != nil {
			return err
		}
		return s.RunScript(code, args[3:3+count], args[3+count:], readOnly)
	}
}

// SCRIPT LOAD script
func scriptLoad(s *session.Session, args [][]byte) error {
	code, err := s.Engine.Scripts.Add(args[2], script.Loaded)
	if err == nil {
		s.Reply.Bulk(code.Digest[:])
	}
	return err
}

// SCRIPT EXISTS sha1 [sha1 ...]
func scriptExists(s *session.Session, args [][]byte) error {
	s.Reply.Array(len(args) - 2)
	for _, name := range args[2:] {
		_, err := byDigest(s.Engine.Scripts, name)
		s.Reply.Flag(err == nil)
	}
	return nil
}

// SCRIPT FLUSH [ASYNC|SYNC]
func scriptFlush(s *session.Session, args [][]byte) error {
	if !isFlushMode(args[2:]) {
		return resp.Errorf("SCRIPT FLUSH only support SYNC|ASYNC option")
	}
	s.Engine.Scripts.Flush()
	s.Reply.OK()
	return nil
}

// SCRIPT KILL
func scriptKill(s *session.Session, _ [][]byte) error {
	return okUnless(s, s.Engine.KillScript())
}

// costEval allows for one boolean reply for each argument. A script asks for whatever else it needs as it runs.
func costEval(s *session.Session, args [][]byte, usual session.Cost) session.Cost {
	words := int64(len(args))
	return session.Cost{Reply: usual.Reply + 4*words, Scratch: words*script.ArgumentCost + s.Engine.Scripts.CostOfAdding(args[1])}
}

func costScriptLoad(s *session.Session, args [][]byte, usual session.Cost) session.Cost {
	usual.Scratch += s.Engine.Scripts.CostOfAdding(args[2])
	return usual
}

func costScriptExists(_ *session.Session, args [][]byte, usual session.Cost) session.Cost {
	return session.Cost{Reply: usual.Reply + 4*int64(len(args))}
}
