package script

import (
	"log/slog"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// logLevels are those of LOG_DEBUG, LOG_VERBOSE, LOG_NOTICE and LOG_WARNING.
var logLevels = [...]slog.Level{slog.LevelDebug, slog.LevelDebug, slog.LevelInfo, slog.LevelWarn}

const replicateAll = 3

func redisValues() map[string]lua.LValue {
	return map[string]lua.LValue{
		"LOG_DEBUG": integer(0), "LOG_VERBOSE": integer(1), "LOG_NOTICE": integer(2), "LOG_WARNING": integer(3),
		"REPL_NONE": integer(0), "REPL_AOF": integer(1), "REPL_SLAVE": integer(2), "REPL_REPLICA": integer(2), "REPL_ALL": integer(replicateAll),
	}
}

func redisFunctions() map[string]lua.LGFunction {
	return map[string]lua.LGFunction{
		"call":               redisCall,
		"pcall":              redisPCall,
		"acl_check_cmd":      redisCheckCommand,
		"error_reply":        replyMaker(errorReply),
		"status_reply":       replyMaker(func(text string) *lua.LTable { return newRecord("ok", lua.LString(text)) }),
		"log":                redisLog,
		"replicate_commands": func(l *lua.LState) int { return result(l, lua.LTrue) }, // effects are all that is ever logged
		"set_repl":           redisSetRepl,
		"setresp":            redisSetResp,
		"sha1hex":            redisSHA1Hex,
	}
}

func errorTable(text string) *lua.LTable { return newRecord("err", lua.LString(text)) }

// refuse throws an error as the redis library does: a table, without a position.
func refuse(l *lua.LState, problem string) { l.Error(errorTable("ERR "+problem), 0) }

func redisCall(l *lua.LState) int {
	reply, failed := machineOf(l).command(l)
	if failed {
		l.Error(reply, 0)
	}
	return result(l, reply)
}

func redisPCall(l *lua.LState) int {
	reply, _ := machineOf(l).command(l)
	return result(l, reply)
}

// command runs the command that is on the stack.
func (m *machine) command(l *lua.LState) (reply lua.LValue, failed bool) {
	if problem := m.gatherArguments(l); problem != "" {
		return errorTable("ERR " + problem), true
	}
	data, err := m.host.Call(m.args, m.resp3)
	if clear(m.args); err != nil {
		m.end(err)
	}
	if m.charge(0); len(data) == len(":0\r\n") && data[0] == ':' {
		return integer(int(data[1] - '0')), false
	}
	held := m.held
	reply, _ = m.readReply(viewString(data))
	m.release(held)
	return reply, data[0] == '-'
}

func (m *machine) gatherArguments(l *lua.LState) (problem string) {
	m.args, m.digits = m.args[:0], m.digits[:0]
	count := l.GetTop()
	if count == 0 {
		return "Please specify at least one argument for this redis lib call"
	}
	for i := 1; i <= count; i++ {
		switch v := l.Get(i).(type) {
		case lua.LString:
			m.args = append(m.args, viewBytes(string(v)))
		case lua.LNumber:
			start := len(m.digits)
			m.digits = appendArgument(m.digits, float64(v))
			m.args = append(m.args, m.digits[start:])
		default:
			clear(m.args)
			return "Lua redis lib command arguments must be strings or integers"
		}
	}
	return ""
}

func redisCheckCommand(l *lua.LState) int {
	m := machineOf(l)
	if problem := m.gatherArguments(l); problem != "" {
		refuse(l, problem)
	}
	permitted, err := m.host.Permits(m.args)
	if clear(m.args); err != nil {
		refuse(l, "Invalid command passed to redis.acl_check_cmd()")
	}
	return result(l, lua.LBool(permitted))
}

func replyMaker(wrap func(text string) *lua.LTable) lua.LGFunction {
	return func(l *lua.LState) int {
		text, ok := l.Get(1).(lua.LString)
		if !ok || l.GetTop() != 1 {
			return result(l, errorTable("ERR wrong number or type of arguments"))
		}
		machineOf(l).charge(hashSize + len(text))
		return result(l, wrap(string(text)))
	}
}

// errorReply takes the first of several words for the error's code.
func errorReply(text string) *lua.LTable {
	code, message, found := strings.Cut(strings.TrimPrefix(cString(text), "-"), " ")
	if !found {
		code, message = "ERR", code
	}
	return errorTable(code + " " + strings.Trim(message, "\r\n"))
}

func redisLog(l *lua.LState) int {
	level, ok := toNumber(l.Get(1))
	switch {
	case l.GetTop() < 2:
		refuse(l, "redis.log() requires two arguments or more.")
	case !ok:
		refuse(l, "First argument must be a number (log level).")
	case truncate(level) < 0 || truncate(level) >= int64(len(logLevels)):
		refuse(l, "Invalid log level.")
	}
	var line []byte
	for i := 2; i <= l.GetTop() && len(line) < maxMessage; i++ {
		if text, ok := toText(l.Get(i)); ok {
			line = append(append(line, ' '), text[:min(len(text), maxMessage-len(line))]...)
		}
	}
	machineOf(l).host.Log(logLevels[truncate(level)], strings.TrimPrefix(string(line), " "))
	return 0
}

func redisSetRepl(l *lua.LState) int {
	if targets, _ := toNumber(l.Get(1)); targets != replicateAll {
		refuse(l, "every write is logged and replicated: redis.set_repl() takes only redis.REPL_ALL")
	}
	return 0
}

func redisSetResp(l *lua.LState) int {
	version, _ := toNumber(l.Get(1))
	if l.GetTop() != 1 {
		refuse(l, "redis.setresp() requires one argument.")
	} else if version != 2 && version != 3 {
		refuse(l, "RESP version must be 2 or 3.")
	}
	machineOf(l).resp3 = version == 3
	return 0
}

func redisSHA1Hex(l *lua.LState) int {
	if l.GetTop() != 1 {
		refuse(l, "wrong number of arguments")
	}
	text, _ := toText(l.Get(1))
	digest := DigestOf(viewBytes(text))
	return result(l, lua.LString(digest[:]))
}
