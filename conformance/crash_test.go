package conformance

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// A crashWriter adds to a shared filter and to one of its own, which it replaces
// now and then, and remembers what was acknowledged.
type crashWriter struct {
	id     int
	random *rand.Rand
	next   int // numbers its items

	shared, own []string // acknowledged
	checked     int      // of shared
	generation  int      // of its own filter; the earlier ones were deleted
	count       int64    // the adds to its own filter that answered "new"

	// The command that got no reply may have happened or not.
	unsureItems  int64
	unsureDelete bool
}

func (w *crashWriter) key(generation int) string { return fmt.Sprintf("own:%d:%d", w.id, generation) }

// write returns when the connection ends, with an error if the server refused a command.
func (w *crashWriter) write(client *harness.Client, started func()) error {
	for ; ; started() {
		items := make([]string, 1+w.random.IntN(1+w.random.IntN(100)))
		for i := range items {
			w.next++
			items[i] = fmt.Sprint(w.id, ":", w.next)
		}
		command := append([]string{"BF.MADD", "shared"}, items...)
		switch choice := w.random.IntN(200); {
		case choice == 0:
			command, w.unsureDelete = []string{"DEL", w.key(w.generation)}, true
		case choice < 100:
			command[1], w.unsureItems = w.key(w.generation), int64(len(items))
		}
		reply, err := client.Do(command...)
		switch {
		case err != nil:
			return nil
		case reply.Err() != nil:
			return reply.Err()
		case w.unsureDelete:
			w.forget()
		case w.unsureItems > 0:
			w.own = append(w.own, items...)
			w.count += int64(strings.Count(string(reply), ":1\r\n"))
		default:
			w.shared = append(w.shared, items...)
		}
		w.unsureItems, w.unsureDelete = 0, false
	}
}

func (w *crashWriter) forget() { w.generation, w.own, w.count = w.generation+1, nil, 0 }

func (w *crashWriter) check(t *testing.T, c *harness.Session) {
	t.Helper()
	if w.unsureDelete && c.Must("EXISTS", w.key(w.generation)).False() {
		w.forget()
	}
	c.Want(":0\r\n", "EXISTS", w.key(w.generation-1))
	c.Holds(w.key(w.generation), w.own)
	count := c.Must("BF.CARD", w.key(w.generation)).Int()
	if count < w.count || count > w.count+w.unsureItems {
		t.Fatalf("%s counts %d, want %d and at most %d more", w.key(w.generation), count, w.count, w.unsureItems)
	}
	c.Holds("shared", w.shared[w.checked:])
	w.count, w.checked, w.unsureItems, w.unsureDelete = count, len(w.shared), 0, false
}

// crashRounds kills a server under writers and snapshots, in either mode and sometimes as it starts.
func crashRounds(t *testing.T, rounds int, longest time.Duration) {
	random := rand.New(rand.NewPCG(1, uint64(rounds)))
	s := harness.Start(t)
	s.Connect().Must("BF.RESERVE", "shared", "0.0001", "200000")
	writers := make([]*crashWriter, 6)
	for i := range writers {
		writers[i] = &crashWriter{id: i, random: rand.New(rand.NewPCG(2, uint64(i)))}
	}
	for range rounds {
		var running, begun sync.WaitGroup
		for _, w := range writers {
			client := s.Connect().Client
			begun.Add(1)
			running.Go(func() {
				started := sync.OnceFunc(begun.Done)
				defer started()
				defer client.Close()
				if err := w.write(client, started); err != nil {
					t.Error(err)
				}
			})
		}
		if saver := s.Connect().Client; random.IntN(3) > 0 {
			running.Go(func() {
				for err := error(nil); err == nil; {
					_, err = saver.Do("SAVE")
				}
			})
		}
		begun.Wait()
		time.Sleep(time.Duration(random.Int64N(int64(longest))))
		s.Kill()
		running.Wait()

		s.Flags = []string{"--appendfsync", []string{"always", "everysec"}[random.IntN(2)]}
		if random.IntN(4) == 0 {
			s.Launch()
			time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
			s.Kill()
		}
		s.Start()
		c := s.Connect()
		for _, w := range writers {
			w.check(t, c)
		}
		c.Close()
	}
	total := 0
	for _, w := range writers {
		s.Connect().Holds("shared", w.shared)
		total += len(w.shared)
	}
	t.Logf("%d rounds, %d items in the shared filter", rounds, total)
}

func TestKillLosesNoAcknowledgedAdd(t *testing.T) {
	crashRounds(t, 8, 100*time.Millisecond)
}

func TestKill500TimesLosesNoAcknowledgedAdd(t *testing.T) {
	testenv.Long(t)
	crashRounds(t, 500, 40*time.Millisecond)
}

func TestKillKeepsCountsAndLayersExactly(t *testing.T) {
	s := harness.Start(t)
	c := s.Connect()
	c.Add("grown", harness.Items("a", 1000))
	c.Add("deleted", harness.Items("a", 10))
	c.Must("SAVE")
	c.Add("grown", harness.Items("b", 20_000))
	c.Must("DEL", "deleted")
	info := c.Must("BF.INFO", "grown")

	s.Crash()
	c = s.Connect()
	c.Want(info, "BF.INFO", "grown")
	c.Want(":0\r\n", "EXISTS", "deleted")
}

func TestDamagedFileStopsTheStartWithItsName(t *testing.T) {
	s := harness.Start(t)
	c := s.Connect()
	c.Add("f", harness.Items("a", 1000))
	c.Must("SAVE")
	c.Add("f", harness.Items("b", 1000))
	s.Kill()

	for _, pattern := range []string{"FORMAT", "snapshot/MANIFEST", "snapshot/*.sst", "journal/*.log"} {
		paths, _ := filepath.Glob(filepath.Join(s.Dir, pattern))
		if len(paths) == 0 {
			t.Fatalf("no file matches %s", pattern)
		}
		path := paths[0]
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		flipped := append([]byte(nil), content...)
		flipped[20] ^= 1
		for i, harm := range []func() error{
			func() error { return os.WriteFile(path, flipped, 0o600) },
			func() error { return os.WriteFile(path, content[:25], 0o600) },
			func() error { return os.Remove(path) },
		} {
			if err := harm(); err != nil {
				t.Fatal(err)
			}
			if output := s.StartFails(); !strings.Contains(output, path) || !strings.Contains(output, "backup") || strings.Contains(output, "goroutine") {
				t.Errorf("harm %d to %s:\n%s", i, path, output)
			}
		}
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s.Start()
	s.Connect().Holds("f", append(harness.Items("a", 1000), harness.Items("b", 1000)...))
}
