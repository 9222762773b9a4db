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

func TestAnAbandonedDumpOfAReplacedKeyStopsOthersOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := start(t, Options{})
		key := []byte("f")
		must(t, s.Reserve(key, stack.Params{ErrorRate: 0.001, Capacity: 100, Layout: layer.RedisBloom}))
		_, _, err := s.ScanDump(key, 0)
		must(t, errors.Join(err, s.Clear(key)))
		if _, err := scanDump(s, "f", func() {}); !errors.Is(err, errReplaced) {
			t.Errorf("while the old dump may still go on: %v", err)
		}
		time.Sleep(dumpPatience)
		_, err = scanDump(s, "f", func() {})
		must(t, err)
	})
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
		s, _ := start(t, Options{})
		pool, key := []*Session{s, s.k.NewSession(), s.k.NewSession()}[:1+random.IntN(3)], []byte("f")
		must(t, s.Reserve(key, stack.Params{ErrorRate: 1e-6, Capacity: 20, Expansion: 1, Layout: layer.Layout(random.IntN(2))}))
		var held [][]byte
		var clients [3]pooledDump
		for step := range 150 {
			client := &clients[random.IntN(len(clients))]
			switch choice := random.IntN(40); {
			case choice == 0:
				must(t, s.Clear(key))
				held = nil
				fallthrough
			case choice < 4:
				more := items(fmt.Sprint(step, " %d"), 0, 30)
				add(t, s, "f", more)
				held = slices.Concat(held, more)
				continue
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
			if c.iterator, c.data, err = pool[random.IntN(len(pool))].ScanDump(key, c.iterator); err == nil && c.iterator != 0 {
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
	})
	if whole == 0 {
		t.Error("no dump ended well")
	}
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

func TestAStalledDumpOfAReplacedKeyEndsInAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := start(t, Options{})
		key, slow := []byte("f"), s.k.NewSession()
		must(t, s.Reserve(key, stack.Params{ErrorRate: 0.001, Capacity: 100, Expansion: 2, Layout: layer.RedisBloom}))
		add(t, s, "f", items("%d", 0, 500))
		iterator, _, err := slow.ScanDump(key, 0)
		must(t, err)
		iterator, _, err = slow.ScanDump(key, iterator)
		// The dump of the cleared filter ends at the iterator where the slow one stands.
		must(t, errors.Join(err, s.Clear(key)))
		time.Sleep(dumpPatience)
		_, err = scanDump(s, "f", func() {})
		must(t, err)
		for _, connection := range []*Session{s, slow} {
			if _, _, err := connection.ScanDump(key, iterator); !errors.Is(err, errReplaced) {
				t.Errorf("after one of three layers: %v", err)
			}
		}

		// Nor does it get the chunks of another dump that stands at its iterator.
		add(t, s, "f", items("other %d", 0, 500))
		other, _, err := s.ScanDump(key, 0)
		must(t, err)
		other, _, err = s.ScanDump(key, other)
		must(t, err)
		if _, _, err := slow.ScanDump(key, iterator); other != iterator || !errors.Is(err, errReplaced) {
			t.Errorf("at %d, beside a dump at %d: %v", iterator, other, err)
		}
	})
}
