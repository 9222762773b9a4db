package conformance

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

func TestRandomCommandsMatchAnExactModel(t *testing.T) {
	t.Parallel()
	seeds, rounds := testenv.Seeds(t, 1, 2, 3), 400
	if testing.Short() {
		seeds = seeds[:1]
	}
	if testenv.IsLong() {
		rounds = 20_000
	}
	for _, seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w := &randomWalk{t: t, Rand: rand.New(rand.NewPCG(seed, 0)), model: newModel()}
			w.server = harness.Start(t, "--appendfsync", []string{"always", "everysec"}[seed&1])
			w.connect()
			for range rounds {
				w.round()
			}
			w.server.Crash()
			w.connect()
		})
	}
}

// A randomWalk sends the server and the model the same commands.
type randomWalk struct {
	*rand.Rand
	t       *testing.T
	server  *harness.Server
	session *harness.Session
	model   *model
}

var randomKeys = []string{"a", "b", "c", "", "d\r\n"}

// connect opens a connection after a start, and compares everything.
func (w *randomWalk) connect() {
	w.session = w.server.Connect()
	w.session.Must("CONFIG", "SET", "bf-error-rate", modelErrorRate)
	for db, keys := range w.model.databases {
		commands := [][]string{{"SELECT", strconv.Itoa(db)}, {"DBSIZE"}}
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			commands = append(commands,
				slices.Concat([]string{"BF.MEXISTS", key}, slices.Sorted(maps.Keys(keys[key].items)), w.items()),
				[]string{"BF.CARD", key}, []string{"BF.INFO", key, "FILTERS"}, []string{"BF.INFO", key, "CAPACITY"}, []string{"PEXPIRETIME", key})
		}
		w.compare(commands)
	}
}

func (w *randomWalk) round() {
	switch w.IntN(100) {
	case 0, 1:
		w.server.Crash()
		w.connect()
	case 2:
		w.server.Restart()
		w.connect()
	case 3, 4:
		w.session.Must("SAVE")
	case 5, 6, 7:
		// Refused if a snapshot is under way, which serves as well.
		if _, err := w.session.Do("BGSAVE"); err != nil {
			w.t.Fatal(err)
		}
	case 8, 9, 10, 11, 12:
		keys, from, to := w.model.databases[w.model.selected], w.key(), w.key()
		if keys[from] != nil && keys[to] == nil {
			loadChunks(w.t, w.session, to, dumpChunks(w.t, w.session, from))
			keys[to] = keys[from].copied()
		}
	default:
		// One pipeline, so that the server runs neighbours as a batch.
		var commands [][]string
		for range 1 + w.IntN(12) {
			if w.IntN(8) > 0 {
				commands = append(commands, w.commands()...)
			} else {
				commands = slices.Concat(commands, [][]string{{"MULTI"}}, w.commands(), w.commands(), [][]string{{w.pick("EXEC", "EXEC", "DISCARD")}})
			}
		}
		w.compare(commands)
	}
}

func (w *randomWalk) compare(commands [][]string) {
	if err := w.session.Send(commands...); err != nil {
		w.t.Fatal(err)
	}
	for i, args := range commands {
		got, err := w.session.Receive()
		if want := w.model.run(args); err != nil || got != want {
			w.t.Fatalf("%.20q: got %q (%v), want %q, after %.20q", args, got, err, want, commands[max(0, i-5):i])
		}
	}
}

// commands returns one command, or a run of single adds and lookups on one key.
func (w *randomWalk) commands() (commands [][]string) {
	key, small := w.key(), func(limit int) string { return strconv.Itoa(w.IntN(limit)) }
	capacity := strconv.Itoa(1 + w.IntN(80))
	var args []string
	switch n := w.IntN(100); {
	case n < 30:
		name := w.pick("BF.ADD", "BF.EXISTS", "")
		for _, item := range w.items() {
			commands = append(commands, []string{cmp.Or(name, w.pick("BF.ADD", "BF.EXISTS")), key, item})
		}
		return commands
	case n < 55:
		args = append([]string{w.pick("BF.MADD", "BF.MEXISTS"), key}, w.items()...)
	case n < 60:
		args = slices.Concat([]string{"BF.INSERT", key}, strings.Fields(w.pick("NOCREATE", "CAPACITY "+capacity)), []string{"ITEMS"}, w.items())
	case n < 68:
		return [][]string{{w.pick("DEL", "EXISTS"), key}, {"BF.RESERVE", key, modelErrorRate, capacity, "EXPANSION", small(4)}}
	case n < 76:
		args = []string{"BF.INFO", key, w.pick("FILTERS", "CAPACITY", "ITEMS")}
	case n < 88:
		args = []string{w.pick("BF.CARD", "BF.CLEAR", "DEL", "PERSIST", "PEXPIRETIME"), key}
	case n < 92:
		args = []string{w.pick("RENAME", "RENAMENX"), key, w.key()}
	case n < 96:
		args = []string{"PEXPIREAT", key, w.pick("1", "9000000000000", "9000000000001")}
	case n < 99:
		args = []string{"SELECT", small(len(w.model.databases))}
	default:
		args = []string{w.pick("DBSIZE", "DBSIZE", "FLUSHDB")}
	}
	return [][]string{args}
}

// items are few more often than many, repeat often, and have lengths on both sides of a hash block.
func (w *randomWalk) items() (items []string) {
	for range 1 + w.IntN(1+w.IntN(1+w.IntN(200))) {
		id := w.IntN(500)
		items = append(items, fmt.Sprintf("%.*s%d", id%40, strings.Repeat("\x00\r\n\xff", 10), id))
	}
	return items
}

func (w *randomWalk) key() string { return w.pick(randomKeys...) }

func (w *randomWalk) pick(choices ...string) string { return choices[w.IntN(len(choices))] }
