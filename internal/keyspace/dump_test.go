package keyspace

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/bloomd-io/bloomd/internal/layer"
	"github.com/bloomd-io/bloomd/internal/stack"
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
	lines, err := os.ReadFile("../dump/testdata/dumps.jsonl")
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
		key, other := []byte("f"), s.k.NewSession()
		iterator, _, err := s.ScanDump(key, 0)
		must(t, err)
		must(t, s.Clear(key))
		otherIterator, _, err := other.ScanDump(key, 0)
		must(t, err)
		if _, _, err := s.ScanDump(key, iterator); !errors.Is(err, errReplaced) {
			t.Errorf("going on: %v", err)
		}
		if _, _, err := other.ScanDump(key, otherIterator); err != nil {
			t.Errorf("the new filter's dump: %v", err)
		}

		// Each call on another connection, as from a pool.
		if _, _, err := s.k.NewSession().ScanDump(key, iterator); !errors.Is(err, errReplaced) {
			t.Errorf("going on from a pool: %v", err)
		}
		for iterator, _, err = s.ScanDump(key, 0); iterator != 0; {
			iterator, _, err = s.k.NewSession().ScanDump(key, iterator)
		}
		must(t, err)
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
