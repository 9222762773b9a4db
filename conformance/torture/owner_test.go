package torture

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"time"
)

// maxUncertain is how many uncertain writes an owner puts up with before it fences them off.
const maxUncertain = 2

// An owner is the one writer of some keys, which share a hash tag. It is a user who may write no others.
type owner struct {
	*client
	names
	model      *model
	ops        *history // what the model was told
	tag        string
	large      bool // some of its filters are so large that merges and copies go in steps
	generation int  // a part of its keys' names
	fenceIn    int  // actions until the next fence
	serial     int
	cache      *cache
	mirror     *keyMirror
	payloads   []payload
}

func userOf(id int) string { return fmt.Sprint("owner", id) }

func (r *run) newOwner(id int) *owner {
	o := &owner{client: r.newActor(userOf(id)).newClient(), model: newModel(), tag: "{" + userOf(id) + "}", large: id == 0, fenceIn: 300}
	o.ops = r.newHistory(userOf(id) + "-ops")
	o.user, o.db = userOf(id), max(id-1, 0)
	if id%2 == 1 {
		o.timeout = 700 * time.Millisecond // less than a pause or an election
	}
	o.names = o.namesOf(0)
	o.cache = o.newCache()
	return o
}

func (o *owner) namesOf(generation int) names { return names(fmt.Sprint(o.tag, generation, ":")) }

// scratchName returns a new name outside the model. The next fence deletes its key.
func (o *owner) scratchName() string {
	o.serial++
	return fmt.Sprint(o.names, "scratch", o.serial)
}

var keyName = regexp.MustCompile(`\{owner\d+\}\d+:key\d`)

// failf adds the history of the first key that the message names.
func (o *owner) failf(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	key := keyName.FindString(message)
	o.client.failf("%s\nthe history of %s:\n%s", message, cmp.Or(key, "its keys"), o.ops.tail(30, key))
}

// note records what became of a request. answers is nil unless it ran.
func (o *owner) note(q request, result outcome, answers []answer) {
	o.run.tally.add(string(result))
	if result == ran && q.writes() {
		o.run.tally.add(writesOf(o.user))
	}
	if result == ran && q.watched {
		o.run.tally.add(watchedRuns)
	}
	for i, op := range q.ops {
		if answers == nil {
			o.ops.add("%s: one of the %s", brief(op.words), result)
		} else {
			o.ops.add("%s -> %v", brief(op.words), answers[i])
		}
	}
}

func (o *owner) work() {
	for actions := newShuffle(o.random, ownerActions); o.run.active(); o.sleep(25 * time.Millisecond) {
		if o.fenceIn--; o.fenceIn <= 0 || len(o.model.uncertain) >= maxUncertain {
			o.fence()
		}
		actions.next()(o)
		if len(o.model.states) > 16 {
			o.audit()
		}
		o.checkMirror()
		o.checkCache()
	}
}

// perform sends requests in one pipeline, and checks the replies against the model. It returns the last reply of each, and whether all ran.
func (o *owner) perform(requests ...request) ([]answer, bool) {
	return o.performOn(o.client, requests...)
}

func (o *owner) performOn(c *client, requests ...request) (lasts []answer, allRan bool) {
	var commands [][]string
	for _, q := range requests {
		commands = append(commands, q.commands...)
	}
	// A single node shows a write before it is durable. So what is seen of an uncertain one counts only once a later write is acknowledged.
	needsProof := o.run.single() && len(o.model.uncertain) > 0
	if needsProof {
		commands = append(commands, []string{"BF.ADD", o.tag + "fences", o.scratchName()})
	}
	began := now()
	replies := c.send(commands...)
	during, proven := span{began, now()}, !needsProof || replies[len(replies)-1].reply().True()

	replicated, allRan := !o.run.single(), true
	for _, q := range requests {
		own := replies[:len(q.commands)]
		replies, lasts = replies[len(own):], append(lasts, own[len(own)-1])
		if len(q.ops) == 0 {
			continue
		}
		result, answers, err := q.judge(own)
		if result == ran && !proven {
			result, answers = doubted, nil
		}
		o.note(q, result, answers)
		at := moment{span: during, atomic: q.atomic, onFollower: replicated && !q.writes(), disksFull: replicated && began <= o.run.fullDisksEnd.Load()}
		if result == ran && err == nil {
			err = o.model.observe(q.ops, answers, at)
		} else if result == doubted && q.writes() {
			o.addUncertain(q, at)
		}
		if err != nil {
			o.failf("%v", err)
		}
		allRan = allRan && result == ran && err == nil
	}
	return lasts, allRan
}

func (o *owner) addUncertain(q request, at moment) {
	o.model.addUncertain(q.ops, at)
	o.fenceIn = min(o.fenceIn, 10+o.intN(30))
}

func (o *owner) audit() bool {
	_, ok := o.perform(transaction(o.names.audit(o.db)...))
	return ok
}

// renameAll gives the keys of one generation the names of the next, and deletes all older ones. It does so once, however often it is sent.
const renameAll = `
local tag, old, new = ARGV[1], ARGV[1] .. ARGV[2] .. ':key', ARGV[1] .. (ARGV[2] + 1) .. ':key'
if redis.call('BF.ADD', KEYS[1], new) == 0 then return 0 end
for i = 3, #ARGV do
  redis.call('SELECT', ARGV[i])
  for _, key in ipairs(redis.call('KEYS', tag .. '[0-9]*')) do
    if key:sub(1, #old) == old then
      redis.pcall('RENAME', key, new .. key:sub(#old + 1)) -- it may have just expired
    else
      redis.call('DEL', key)
    end
  end
end
return 1`

// fence moves the filters to new names, where no uncertain write can reach them. No timeout could promise that.
func (o *owner) fence() {
	began := now()
	for deadline := time.Now().Add(longestOutage); !o.run.failed(); o.sleep(50 * time.Millisecond) {
		a := o.do("EVAL", renameAll, "1", o.tag+"fences", o.tag, number(o.generation), number(o.db), number(farDB))
		if a != unknown && a.between(0, 1) {
			break
		} else if !a.uncertain() && !a.refused() || time.Now().After(deadline) {
			o.failf("the script that renames all keys was answered with %v", a)
		}
	}
	o.model.fence(span{began, now()})
	o.generation++
	o.ops.add("%v have been renamed to %v", o.all(), o.namesOf(o.generation).all())
	o.names, o.fenceIn = o.namesOf(o.generation), 300
	o.cache.close()
	o.closeMirror()
	o.audit()
}

// mustHold returns the items that a key has in every state at some time.
func (o *owner) mustHold(key int, at span) []int {
	states := expire(o.model.reachable(at), at)
	return slices.DeleteFunc(slices.Clone(allItems), func(item int) bool {
		return slices.ContainsFunc(states, func(s state) bool { return !s.filters[key].mustHold(item, at.to) })
	})
}
