package keyspace

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/layer"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
)

func (c *chunk) UnmarshalJSON(data []byte) (err error) {
	var pair [2]json.RawMessage
	if err := json.Unmarshal(data, &pair); err != nil {
		return err
	}
	c.data, err = base64.StdEncoding.DecodeString(string(bytes.Trim(pair[1], `"`)))
	return errors.Join(err, json.Unmarshal(pair[0], &c.iterator))
}

func TestRedisBloomDumpsAnswerGrowAndDumpAsThere(t *testing.T) {
	lines, err := os.ReadFile("../filter/dump/testdata/dumps.jsonl")
	must(t, err)
	for line := range bytes.Lines(lines) {
		var recorded struct {
			Reserve, Item  string
			Added          int
			Card           uint64
			FalsePositives []int `json:"false_positives"`
			Chunks         []chunk
			ThenAdded      int    `json:"then_added"`
			ThenSHA256     string `json:"then_sha256"`
		}
		must(t, json.Unmarshal(line, &recorded))
		s, _ := start(t, Options{})
		loadDump(t, s, "f", recorded.Chunks)

		var wrong []int
		for i := 1_000_000; i < 1_005_000; i++ {
			if holds(t, s, "f", items(recorded.Item, i, i+1)) {
				wrong = append(wrong, i)
			}
		}
		count, _ := s.Count([]byte("f"))
		if !holds(t, s, "f", items(recorded.Item, 0, recorded.Added)) || count != recorded.Card || !slices.Equal(wrong, recorded.FalsePositives) {
			t.Errorf("%s: counts %d, and wrongly holds %v", recorded.Reserve, count, wrong)
		}
		same := func(a, b chunk) bool { return a.iterator == b.iterator && bytes.Equal(a.data, b.data) }
		if chunks, err := scanDump(s, "f", func() {}); err != nil || !slices.EqualFunc(chunks, recorded.Chunks, same) {
			t.Errorf("%s: dumps differently: %v", recorded.Reserve, err)
		}

		add(t, s, "f", items(recorded.Item, recorded.Added, recorded.Added+recorded.ThenAdded))
		chunks, err := scanDump(s, "f", func() {})
		sum := sha256.New()
		for _, c := range chunks {
			sum.Write(c.data)
		}
		if err != nil || fmt.Sprintf("%x", sum.Sum(nil)) != recorded.ThenSHA256 {
			t.Errorf("%s: dumps differently after more adds: %v", recorded.Reserve, err)
		}
	}
}

func eachLayout(t *testing.T, test func(t *testing.T, s *Session)) {
	for _, layout := range []layer.Layout{layer.Blocked, layer.RedisBloom} {
		t.Run(layout.String(), func(t *testing.T) {
			s, _ := start(t, Options{})
			must(t, s.Reserve([]byte("f"), stack.Params{ErrorRate: 0.001, Capacity: 100, Expansion: 2, Layout: layout}))
			add(t, s, "f", items("%d", 0, 500))
			test(t, s)
		})
	}
}

func TestADumpUnderGrowthHoldsWhatCameBefore(t *testing.T) {
	eachLayout(t, func(t *testing.T, s *Session) {
		n := 500
		chunks, err := scanDump(s, "f", func() {
			add(t, s, "f", items("%d", n, 2*n))
			n *= 2
		})
		must(t, err)
		if loadDump(t, s, "copy", chunks); !holds(t, s, "copy", items("%d", 0, 500)) {
			t.Error("the copy denies an item")
		}
	})
}

func TestADumpOfAReplacedKeyEndsInAnError(t *testing.T) {
	eachLayout(t, func(t *testing.T, s *Session) {
		key := []byte("f")
		iterator, _, err := s.ScanDump(key, 0)
		must(t, err)
		must(t, s.Clear(key))
		if _, _, err := s.ScanDump(key, iterator); !errors.Is(err, errReplaced) {
			t.Errorf("going on: %v", err)
		}
		// Each call on another connection, as from a pool.
		for iterator, _, err = s.ScanDump(key, 0); iterator != 0; {
			iterator, _, err = s.k.NewSession().ScanDump(key, iterator)
		}
		must(t, err)
	})
}

var imported = stack.Params{ErrorRate: 1e-6, Capacity: 20, Expansion: 1, Layout: layer.RedisBloom}

func TestDumpsReturnToRedisBloomsFormatOnceNoEarlierOneIsOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, log := start(t, Options{Stored: true})
		key := []byte("f")
		want := func(s *Session, format dump.Format, when string) {
			t.Helper()
			if chunks, err := scanDump(s, "f", func() {}); err != nil || dump.FormatOf(layer.RedisBloom, chunks[0].iterator) != format {
				t.Errorf("%s: the wrong format, or %v", when, err)
			}
		}
		must(t, s.Reserve(key, imported))
		want(s, dump.RedisBloom, "at first")
		must(t, s.Clear(key))
		want(s, dump.RedisBloom, "after a dump that ended")
		iterator, _, err := s.ScanDump(key, 0)
		must(t, errors.Join(err, s.Clear(key)))
		time.Sleep(2 * unknownDumpTime)
		want(s, dump.Native, "beside a stalled dump")

		store := newStore()
		store.save(s.k, func() error { return nil })
		restarted := store.recover(t, log)
		restarted.Start(nil)
		defer restarted.Close()
		want(restarted.NewSession(), dump.Native, "after a restart")

		if _, _, err := s.ScanDump(key, iterator); !errors.Is(err, errReplaced) {
			t.Errorf("the stalled dump: %v", err)
		}
		time.Sleep(retryTime)
		want(s, dump.RedisBloom, "after its error")
		time.Sleep(unknownDumpTime)
		must(t, restarted.NewSession().Clear(key))
		want(restarted.NewSession(), dump.RedisBloom, "long after a restart")
	})
}

func TestADumpInEitherFormatLoadsAcrossARestart(t *testing.T) {
	s, log := start(t, Options{})
	key, list := []byte("f"), items("%d", 0, 100)
	must(t, s.Reserve(key, imported))
	_, _, err := s.ScanDump(key, 0)
	must(t, errors.Join(err, s.Clear(key)))
	add(t, s, "f", list)
	chunks, err := scanDump(s, "f", func() {})
	must(t, err)
	for cut := range chunks {
		name := fmt.Sprint(cut)
		loadDump(t, s, name, chunks[:cut+1])
		restarted := newStore().recover(t, log).NewSession()
		if loadDump(t, restarted, name, chunks[cut:]); !holds(t, restarted, name, list) {
			t.Errorf("with a restart after chunk %d, the copy denies an item", cut)
		}
	}
}

func TestTooManyReusedNamesStandForAll(t *testing.T) {
	s, log := start(t, Options{Stored: true})
	keys := items("%d", 0, 2*maxReusedNames)
	for _, key := range keys {
		must(t, s.Reserve(key, imported))
		must(t, s.Clear(key))
	}
	replayed := newStore().recover(t, log)
	restored := New(Options{})
	_, err := restored.Restore(replayed.header())
	must(t, err)
	for _, key := range keys {
		if !restored.dumps.reused.has(name{0, string(key)}) || len(replayed.dumps.reused.until) > maxReusedNames {
			t.Fatalf("%s is forgotten, or %d names are kept", key, len(replayed.dumps.reused.until))
		}
	}
}

// A pooledDump is a client's dump, and what the filter held when it began.
type pooledDump struct {
	chunks   []chunk
	promised [][]byte
}

func TestAnyDumpThroughAnyPoolIsWholeOrAnError(t *testing.T) {
	whole := 0
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		rapid.SyncTest(t, func(t *rapid.T) { whole += dumpThroughAPool(t, random) })
	})
	if whole < 100 {
		t.Errorf("%d dumps ended well", whole)
	}
}

// dumpThroughAPool returns how many dumps ended well. Its pauses add up to less than unknownDumpTime.
func dumpThroughAPool(t *rapid.T, random *rand.Rand) (whole int) {
	s, log := start(t, Options{Stored: true})
	key, params, store := []byte("f"), imported, newStore()
	params.Layout = layer.Layout(min(random.IntN(4), 1))
	must(t, s.Reserve(key, params))
	var held [][]byte
	var clients [3]pooledDump
	for step := range 150 {
		client := &clients[random.IntN(len(clients))]
		switch choice := random.IntN(50); {
		case choice < 2:
			if held = nil; choice == 0 {
				must(t, s.Clear(key))
			} else {
				_, err := s.Rename(key, []byte("old"), true)
				must(t, errors.Join(err, s.Reserve(key, params)))
			}
			fallthrough
		case choice < 4:
			more := items(fmt.Sprint(step, " %d"), 0, 30)
			add(t, s, "f", more)
			held = slices.Concat(held, more)
			time.Sleep(time.Duration(random.IntN(2)) * time.Minute)
			continue
		case choice < 5:
			if random.IntN(2) == 0 {
				store.save(s.k, func() error { return nil })
			}
			k := New(Options{Stored: true})
			if random.IntN(2) == 0 {
				store.recoverInto(t, k, log)
				k.Start(log)
			} else { // a follower takes over
				k.Follow(true)
				k.Start(log)
				store.recoverInto(t, k, log)
				k.Follow(false)
			}
			t.Cleanup(k.Close)
			s = k.NewSession()
		case choice < 6:
			*client = pooledDump{} // abandoned
		case choice < 10 && client.chunks != nil:
			client.chunks = client.chunks[:len(client.chunks)-1] // the reply was lost
		}
		var c chunk
		if n := len(client.chunks); n > 0 {
			c = client.chunks[n-1]
		} else {
			client.promised = held
		}
		var err error
		if c.iterator, c.data, err = s.ScanDump(key, c.iterator); err == nil && c.iterator != 0 {
			client.chunks = append(client.chunks, c)
			continue
		}
		if err == nil {
			if loadDump(t, s, fmt.Sprint(step), client.chunks); !holds(t, s, fmt.Sprint(step), client.promised) {
				t.Fatal("a dump that ended well denies an item")
			}
			whole++
		}
		*client = pooledDump{}
	}
	return whole
}

func TestTheLastCallsOfADumpAndALoadMayBeRepeated(t *testing.T) {
	eachLayout(t, func(t *testing.T, s *Session) {
		chunks, err := scanDump(s, "f", func() {})
		must(t, err)
		last := chunks[len(chunks)-1]
		if next, data, err := s.ScanDump([]byte("f"), last.iterator); next != 0 || len(data) != 0 || err != nil {
			t.Errorf("the end again: %d, %q, %v", next, data, err)
		}
		loadDump(t, s, "copy", chunks)
		add(t, s, "copy", items("later %d", 0, 2000))
		loadDump(t, s, "copy", []chunk{last})

		must(t, s.Clear([]byte("copy")))
		add(t, s, "copy", items("other %d", 0, 400))
		if err := s.LoadChunk([]byte("copy"), last.iterator, last.data); !errors.Is(err, ErrBadData) {
			t.Errorf("a filter that lacks the dump's items: %v", err)
		}
	})
}

func TestAHalfLoadedFilterAnswersWithAnError(t *testing.T) {
	eachLayout(t, func(t *testing.T, s *Session) {
		chunks, err := scanDump(s, "f", func() {})
		must(t, err)
		key, list := []byte("copy"), items("%d", 0, 1)
		for i, c := range chunks[:len(chunks)-1] {
			loadDump(t, s, "copy", []chunk{c, c})
			_, addErr := s.Add(key, list, []bool{false}, WithDefaults)
			if err := s.Contains(key, list, []bool{false}); !errors.Is(err, ErrLoading) || !errors.Is(addErr, ErrLoading) {
				t.Fatalf("after chunk %d: %v, %v", i, err, addErr)
			}
			if skip := i + 2; skip < len(chunks) && !errors.Is(s.LoadChunk(key, chunks[skip].iterator, chunks[skip].data), ErrBadData) {
				t.Fatalf("chunk %d was taken after chunk %d", skip, i)
			}
		}
		loadDump(t, s, "copy", chunks[len(chunks)-1:])
		if err := s.LoadChunk(key, chunks[0].iterator, chunks[0].data); !errors.Is(err, ErrExists) || !holds(t, s, "copy", items("%d", 0, 500)) {
			t.Errorf("a header over a whole filter: %v", err)
		}
	})
}
