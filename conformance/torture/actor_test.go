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

// sleep waits for a random time with this mean.
func (a actor) sleep(mean time.Duration) { time.Sleep(time.Duration(a.random.Int64N(int64(2 * mean)))) }

func pick[T any](random *rand.Rand, among []T) T { return among[random.IntN(len(among))] }

// A shuffle returns all of its values in a random order before it repeats one, so that a short run leaves none out.
type shuffle[T any] struct {
	random   *rand.Rand
	values   []T
	returned int
}

func newShuffle[T any](random *rand.Rand, values []T) *shuffle[T] {
	return &shuffle[T]{random: random, values: slices.Clone(values)}
}

func (s *shuffle[T]) next() T {
	at := s.returned % len(s.values)
	if s.returned++; at == 0 {
		s.random.Shuffle(len(s.values), func(i, j int) { s.values[i], s.values[j] = s.values[j], s.values[i] })
	}
	return s.values[at]
}

func (s *shuffle[T]) returnedAll() bool { return s.returned >= len(s.values) }
