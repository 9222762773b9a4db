package script

import (
	"fmt"
	"time"

	lua "github.com/yuin/gopher-lua"

	"github.com/bloomd-io/bloomd/internal/resp"
)

// tickInterval is how often a script looks at the clock.
const tickInterval = 5 * time.Millisecond

// Sizes in bytes, with what Go's allocator and the growth of slices and maps add.
const (
	// ArgumentCost is the memory that a run takes for each element of KEYS and ARGV. The host reserves it.
	ArgumentCost = valueSize + stringSize

	valueSize    = 16
	numberSize   = 8
	stringSize   = 16 // beside its bytes
	tableSize    = 96 + visitSize
	hashSize     = 768 // a table's maps, while they are small
	entrySize    = 200
	functionSize = 96 + visitSize
	upvalueSize  = 64
	stateSize    = 1 << 10 * maxProtectedCalls // including the Go stack that its calls can take
	visitSize    = 48                          // an entry in census.seen
	// instructionCost is about the most that the interpreter's own instructions allocate, on average.
	instructionCost = 32

	// freeMemory is what a run takes without asking the host. Only one runs at a time.
	freeMemory = 512 << 10
	// sharedString is the length from which a string is counted once, however many values refer to it.
	sharedString = 64
)

// A meter bounds a run's memory, much as a garbage collector paces itself. Each allocation adds to debt.
// When that passes headroom, all that the script can still reach is measured, and debt starts again from 0.
type meter struct {
	debt, headroom int64
	live           int64 // as last measured
	held           int64 // held by Go functions, where measure cannot see it
	permanent      int64 // until the run ends
	given          int64 // KEYS and ARGV, which do not count
	afforded       int64
}

// Done is called by the interpreter before each instruction. It panics to end the script.
func (m *machine) Done() <-chan struct{} {
	m.charge(instructionCost)
	return nil
}

// charge comes before an allocation, and ends the script if it is over a limit. A function
// of ours that may take long calls it as it goes, with 0 if it allocates nothing.
func (m *machine) charge(bytes int) {
	if m.debt += int64(bytes); m.debt > m.headroom || m.tick.Load() || m.runnerState.Load() == killed {
		m.enforce(int64(bytes))
	}
}

// hold is charge for memory that the script cannot reach yet. Once it can, the caller passes the earlier m.held to release.
func (m *machine) hold(bytes int) {
	m.charge(bytes)
	m.held += int64(bytes)
}

func (m *machine) release(held int64) { m.held = held }

func (m *machine) enforce(wanted int64) {
	if m.runnerState.Load() == killed {
		m.end(errKilled)
	}
	if m.tick.Swap(false) {
		m.checkTime()
	}
	if m.debt > m.headroom {
		m.checkMemory(wanted)
	}
}

func (m *machine) checkTime() {
	if m.timer.Reset(tickInterval); m.firstTick.IsZero() {
		m.firstTick = time.Now()
	}
	if err := m.host.Interrupted(); err != nil {
		m.end(err)
	}
	if m.limits.Spent+time.Since(m.firstTick) > m.limits.Time {
		m.timeouts.Add(1)
		m.end(resp.Errorf("the script was ended, since it ran for more than %v", m.limits.Time))
	}
}

func (m *machine) checkMemory(wanted int64) {
	reachable, padding := m.measure()
	m.live = max(reachable-m.given, 0) + m.held + m.permanent + wanted
	if m.live > m.limits.Memory {
		m.end(resp.Error(fmt.Sprintf("OOM the script was ended, since it needs more than %d bytes", m.limits.Memory)))
	}
	// Measuring takes as long as there is to measure, so the headroom grows with that.
	m.debt, m.headroom = 0, max(freeMemory/2, min(m.live/2, m.limits.Memory/4), m.given/8)
	// The limit is on values, but the host pays for their padding too, and for as much in those to come.
	padding += int64(float64(m.headroom) * min(float64(padding)/float64(m.live+1), 0.25))
	if missing := m.live + m.headroom + padding - m.given/8 - freeMemory - m.afforded; missing > 0 {
		if !m.host.Afford(missing) {
			m.end(ErrNoRoom)
		}
		m.afforded += missing
	}
}

// end throws an error that no pcall catches.
func (m *machine) end(reason error) {
	m.ended = reason
	m.noteLine(m.states[m.depth-1])
	panic(thrown(lua.LNil))
}

// A census adds up the values that it is shown, and all that they reach.
type census struct {
	bytes   int64
	padding int64
	seen    map[lua.LValue]struct{}
	strings map[*byte]int
	pending []lua.LValue // seen, but not yet looked into
}

// stringPadding is about what Go's allocator adds when it rounds up a string: to a size class, or above 32 KiB to a page of 8 KiB.
// It leaves out short strings, whose other costs are larger.
func stringPadding(length int) int64 {
	switch {
	case length < sharedString:
		return 0
	case length <= 32<<10:
		return int64(length / 8)
	}
	return int64(-length & (8<<10 - 1))
}

// measure returns the memory of all that the script can reach, and the padding of the strings that it has made.
func (m *machine) measure() (bytes, padding int64) {
	c := census{seen: map[lua.LValue]struct{}{}, strings: map[*byte]int{}}
	c.add(&m.keys.table, &m.argv.table)
	c.add(m.handlers...)
	m.keys.dropOutgrown()
	m.argv.dropOutgrown()
	for i, l := range m.states {
		if c.bytes += int64(len(registers(l)) * valueSize); i >= keptStates {
			c.bytes += stateSize
		}
		c.add(registers(l)...)
	}
	for len(c.pending) > 0 {
		last := c.pending[len(c.pending)-1]
		c.pending = c.pending[:len(c.pending)-1]
		switch v := last.(type) {
		case *lua.LTable:
			c.addTable(v)
		case *lua.LFunction:
			c.bytes += int64(functionSize + upvalueSize*len(v.Upvalues))
			for _, upvalue := range v.Upvalues {
				c.add(upvalue.Value())
			}
		}
	}
	for _, texts := range [][]lua.LString{m.keys.texts, m.argv.texts} { // which point into the request
		for _, text := range texts {
			c.padding -= stringPadding(len(text))
		}
	}
	return c.bytes, max(c.padding, 0)
}

func (c *census) add(values ...lua.LValue) {
	for _, value := range values {
		switch v := value.(type) {
		case lua.LNumber, sparseIndex:
			c.bytes += numberSize
		case lua.LString:
			if c.bytes += int64(stringSize + len(v)); len(v) >= sharedString {
				counted := c.strings[identity(string(v))]
				c.bytes -= int64(min(counted, len(v)))
				if counted == 0 {
					c.padding += stringPadding(len(v))
				}
				c.strings[identity(string(v))] = max(counted, len(v))
			}
		case *lua.LTable, *lua.LFunction:
			if _, seen := c.seen[v]; !seen {
				c.seen[v], c.pending = struct{}{}, append(c.pending, v)
			}
		}
	}
}

func (c *census) addTable(t *lua.LTable) {
	if t.Metatable == readOnlyMark {
		return
	}
	array, keys := *tableArray.of(t), *tableKeys.of(t)
	c.bytes += int64(tableSize + valueSize*cap(array))
	c.add(t.Metatable)
	c.add(array...)
	if keys != nil {
		c.bytes += int64(max(hashSize, entrySize*max(len(keys)/2, len(*tablePlaces.of(t)))))
	}
	for _, key := range keys {
		c.add(key, t.RawGetH(key))
	}
}
