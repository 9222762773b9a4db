package torture

import (
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"time"
)

// An actor is one goroutine of a run. Its random numbers follow from the seed and its name.
type actor struct {
	run     *run
	random  *rand.Rand
	history *history
}

func (r *run) newActor(name string) actor {
	stream := fnv.New64a()
	stream.Write([]byte(r.name + name))
	return actor{r, rand.New(rand.NewPCG(r.seed, stream.Sum64())), r.newHistory(name)}
}

func (a actor) failf(format string, args ...any) { a.run.fail(a.history, format, args...) }

func (a actor) intN(n int) int { return a.random.IntN(n) }

// rest sleeps for a random time with this mean.
func (a actor) rest(mean time.Duration) { time.Sleep(time.Duration(a.random.Int64N(int64(2 * mean)))) }

func pick[T any](random *rand.Rand, among []T) T { return among[random.IntN(len(among))] }

// A deck deals all of its cards in a random order before it repeats one, so that a short run leaves none out.
type deck[T any] struct {
	random *rand.Rand
	cards  []T
	drawn  int
}

func newDeck[T any](random *rand.Rand, cards []T) *deck[T] {
	return &deck[T]{random: random, cards: slices.Clone(cards)}
}

func (d *deck[T]) draw() T {
	next := d.drawn % len(d.cards)
	if d.drawn++; next == 0 {
		d.random.Shuffle(len(d.cards), func(i, j int) { d.cards[i], d.cards[j] = d.cards[j], d.cards[i] })
	}
	return d.cards[next]
}

func (d *deck[T]) dealtAll() bool { return d.drawn >= len(d.cards) }
