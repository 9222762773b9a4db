package torture

import (
	"crypto/sha1"
	"fmt"
	"slices"
)

// A request is ops that run as one step, and the commands that carry them.
type request struct {
	ops      []op
	commands [][]string
	atomic   bool // the last reply is an array of the ops' answers
	watched  bool // EXEC may answer nil
}

func (q request) writes() bool {
	return slices.ContainsFunc(q.ops, func(o op) bool { return o.writes })
}

func plain(o op) request { return request{ops: []op{o}, commands: [][]string{o.words}} }

// unmodelled carries commands that change none of the owner's keys.
func unmodelled(commands ...[]string) request { return request{commands: commands} }

func multi(last string, commands ...[]string) [][]string {
	return slices.Concat([][]string{{"MULTI"}}, commands, [][]string{{last}})
}

func wordsOf(ops []op) (commands [][]string) {
	for _, o := range ops {
		commands = append(commands, o.words)
	}
	return commands
}

func transaction(ops ...op) request {
	return request{ops: ops, commands: multi("EXEC", wordsOf(ops)...), atomic: true}
}

// runAll runs the commands in ARGV, each of which follows its number of words.
const runAll = `
local replies, i = {}, 1
while i <= #ARGV do
  local last = i + tonumber(ARGV[i])
  replies[#replies + 1] = redis.pcall(unpack(ARGV, i + 1, last))
  i = last + 1
end
return replies`

var runAllDigest = fmt.Sprintf("%x", sha1.Sum([]byte(runAll)))

// eval returns a call of runAll. command is EVAL, EVALSHA or the _RO form of one.
func eval(command string, keys []string, commands ...[]string) []string {
	words := append([]string{command, runAll, number(len(keys))}, keys...)
	if command == "EVALSHA" || command == "EVALSHA_RO" {
		words[1] = runAllDigest
	}
	for _, c := range commands {
		words = append(append(words, number(len(c))), c...)
	}
	return words
}

func (n names) script(command string, ops ...op) request {
	return request{ops: ops, commands: [][]string{eval(command, n.all(), wordsOf(ops)...)}, atomic: true}
}

// An outcome is what the replies to a request say became of it.
type outcome string

const (
	ran     outcome = "requests that ran"
	refused outcome = "requests that were refused"
	doubted outcome = "requests with an uncertain outcome"
)

// judge returns what became of a request, and if it ran, the answer of each op.
func (q request) judge(replies []answer) (outcome, []answer, error) {
	last := replies[len(replies)-1]
	switch {
	case last.uncertain():
		return doubted, nil, nil
	case last.fails("EXECABORT") && !slices.ContainsFunc(replies[:len(replies)-1], answer.refused) && !last.fails("NOPERM"):
		return refused, nil, fmt.Errorf("a transaction was discarded for no good reason: %v", replies)
	case last.refused() && (last[0] == '-' || !q.atomic), q.watched && last.null():
		return refused, nil, nil
	case !q.atomic:
		return ran, []answer{last}, nil
	case len(last.elements()) != len(q.ops):
		return ran, nil, fmt.Errorf("%d commands were answered with %v", len(q.ops), last)
	}
	return ran, last.elements(), nil
}
