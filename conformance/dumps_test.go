package conformance

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func dumpChunks(t *testing.T, session *harness.Session, key string) (chunks []harness.Chunk) {
	t.Helper()
	if err := session.Dump(key, func(chunk harness.Chunk) error { chunks = append(chunks, chunk); return nil }); err != nil {
		t.Fatal(err)
	}
	return chunks
}

func loadChunks(t *testing.T, session *harness.Session, key string, chunks []harness.Chunk) {
	t.Helper()
	for _, chunk := range chunks {
		if err := session.Load(key, chunk); err != nil {
			t.Fatal(err)
		}
	}
}

// A recordedDump is a filter that RedisBloom built, and what RedisBloom then did with it.
type recordedDump struct {
	Reserve, Item  string
	Added          int
	Card           int64
	FalsePositives []int `json:"false_positives"`
	Chunks         [][2]json.RawMessage
	ThenAdded      int    `json:"then_added"`
	ThenSHA256     string `json:"then_sha256"`
}

func recordedDumps(t *testing.T) []recordedDump {
	return harness.ReadLines[recordedDump](t, "internal/filter/dump/testdata/dumps.jsonl")
}

func (d recordedDump) items(first, count int) (items []string) {
	for i := range count {
		items = append(items, fmt.Sprintf(d.Item, first+i))
	}
	return items
}

func (d recordedDump) chunks(t *testing.T) (chunks []harness.Chunk) {
	for _, pair := range d.Chunks {
		iterator, iteratorErr := strconv.ParseInt(string(pair[0]), 10, 64)
		data, dataErr := base64.StdEncoding.DecodeString(strings.Trim(string(pair[1]), `"`))
		if err := errors.Join(iteratorErr, dataErr); err != nil {
			t.Fatal(err)
		}
		if iterator != 0 {
			chunks = append(chunks, harness.Chunk{Iterator: iterator, Data: string(data)})
		}
	}
	return chunks
}

// checkLoaded requires RedisBloom's very answers, the wrong ones included.
func (d recordedDump) checkLoaded(t *testing.T, session *harness.Session, key string) {
	t.Helper()
	session.Holds(key, d.items(0, d.Added))
	session.Want(integerReply(d.Card), "BF.CARD", key)
	var passed []int
	for i, answer := range session.Must(append([]string{"BF.MEXISTS", key}, d.items(1_000_000, 5000)...)...).Elements() {
		if answer.True() {
			passed = append(passed, 1_000_000+i)
		}
	}
	if !slices.Equal(passed, d.FalsePositives) {
		t.Errorf("%s: the false positives are %v, want %v", d.Reserve, passed, d.FalsePositives)
	}
	if !slices.Equal(dumpChunks(t, session, key), d.chunks(t)) {
		t.Errorf("%s: the dump differs from the one loaded", d.Reserve)
	}
}

func (d recordedDump) checkGrown(t *testing.T, session *harness.Session, key string) {
	t.Helper()
	sum := sha256.New()
	for _, chunk := range dumpChunks(t, session, key) {
		sum.Write([]byte(chunk.Data))
	}
	if hex.EncodeToString(sum.Sum(nil)) != d.ThenSHA256 {
		t.Errorf("%s: after %d more items the dump differs from RedisBloom's", d.Reserve, d.ThenAdded)
	}
}

func integerReply[Integer int | int64](n Integer) harness.Reply {
	return harness.Reply(fmt.Sprintf(":%d\r\n", n))
}

// acrossRestarts runs check now, after a kill, when the journal is all there is, and after a clean stop, which leaves a snapshot.
func acrossRestarts(server *harness.Server, check func(*harness.Session)) {
	check(server.Connect())
	server.Crash()
	check(server.Connect())
	server.Restart()
	check(server.Connect())
}

func TestRedisBloomDumpsAnswerAndGrowAsThere(t *testing.T) {
	session := harness.Connect(t, target(t))
	for i, recorded := range recordedDumps(t) {
		key := strconv.Itoa(i)
		loadChunks(t, session, key, recorded.chunks(t))
		recorded.checkLoaded(t, session, key)
		session.Add(key, recorded.items(recorded.Added, recorded.ThenAdded))
		recorded.checkGrown(t, session, key)
	}
}

func TestImportedFiltersSurviveRestarts(t *testing.T) {
	t.Parallel()
	server, dumps := harness.Start(t), recordedDumps(t)
	session := server.Connect()
	for i, recorded := range dumps {
		loadChunks(t, session, fmt.Sprint("loaded", i), recorded.chunks(t))
		loadChunks(t, session, fmt.Sprint("grown", i), recorded.chunks(t))
		session.Add(fmt.Sprint("grown", i), recorded.items(recorded.Added, recorded.ThenAdded))
	}
	acrossRestarts(server, func(session *harness.Session) {
		for i, recorded := range dumps {
			recorded.checkLoaded(t, session, fmt.Sprint("loaded", i))
			recorded.checkGrown(t, session, fmt.Sprint("grown", i))
		}
	})
}

func TestAHalfLoadedFilterNeverAnswers(t *testing.T) {
	t.Parallel()
	server, recorded := harness.Start(t), recordedDumps(t)[0]
	items := recorded.items(0, recorded.Added)
	session := server.Connect()
	session.Add("original", items)
	dumps := map[string][]harness.Chunk{"native": dumpChunks(t, session, "original"), "imported": recorded.chunks(t)}
	for key, chunks := range dumps {
		loadChunks(t, session, key, chunks[:len(chunks)-1])
	}
	acrossRestarts(server, func(session *harness.Session) {
		for key := range dumps {
			for _, command := range []string{"BF.EXISTS", "BF.MEXISTS", "BF.ADD", "BF.MADD"} {
				session.Refused("load", command, key, items[len(items)-1])
			}
			session.Refused("load", "BF.SCANDUMP", key, "0")
			session.Refused("load", "BF.MERGE", "union", key)
		}
	})
	session = server.Connect()
	for key, chunks := range dumps {
		loadChunks(t, session, key, chunks[len(chunks)-1:])
		session.Holds(key, items)
	}
}

func TestADumpUnderAddsHoldsWhatWasAcknowledgedBefore(t *testing.T) {
	t.Parallel()
	server, recorded := harness.Start(t, "--appendfsync", "everysec"), recordedDumps(t)[0]
	session, writer := server.Connect(), server.Connect()
	session.Must("BF.RESERVE", "native", "0.01", "100")
	loadChunks(t, session, "imported", recorded.chunks(t))
	for _, key := range []string{"native", "imported"} {
		const batch, batches = 100, 1000
		items := harness.Items("live:", batch*batches)
		var acknowledged atomic.Int64
		var adding errgroup.Group
		adding.Go(func() error {
			defer acknowledged.Store(batch * batches)
			for some := range slices.Chunk(items, batch) {
				if _, err := writer.Call(append([]string{"BF.MADD", key}, some...)...); err != nil {
					return err
				}
				acknowledged.Add(batch)
			}
			return nil
		})
		for before := int64(0); before < batch*batches; {
			before = acknowledged.Load()
			loadChunks(t, session, "copy", dumpChunks(t, session, key))
			session.Holds("copy", items[:before])
			session.Must("DEL", "copy")
		}
		if err := adding.Wait(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestADumpOfAReplacedKeyEndsInAnError(t *testing.T) {
	t.Parallel()
	server, recorded := harness.Start(t, "--appendfsync", "everysec"), recordedDumps(t)[0]
	session, other := server.Connect(), server.Connect()
	// Each maker gives twins of one shape, whose chunks would fit together.
	for _, create := range []func(key string){
		func(key string) { other.Add(key, harness.Items(key, 1000)) },
		func(key string) { loadChunks(t, other, key, recorded.chunks(t)) },
	} {
		for name, replace := range map[string]func(){
			"RENAME":   func() { other.Must("RENAME", "twin", "f") },
			"DEL":      func() { other.Must("DEL", "f"); create("f") },
			"FLUSHALL": func() { other.Must("FLUSHALL"); create("f") },
			"BF.CLEAR": func() { other.Must("BF.CLEAR", "f"); other.Add("f", harness.Items("new", 1000)) },
		} {
			other.Must("FLUSHALL")
			create("f")
			create("twin")
			chunks := 0
			err := session.Dump("f", func(harness.Chunk) error {
				if chunks++; chunks == 2 {
					replace()
				}
				return nil
			})
			if err == nil || chunks != 2 || !strings.Contains(err.Error(), "replaced") {
				t.Errorf("after %s the dump gave %d chunks, and then %v", name, chunks, err)
			}
		}
	}
}

func TestAStalledDumpGetsNoChunkOfALaterOneAfterARestart(t *testing.T) {
	t.Parallel()
	server, dumps := harness.Start(t), recordedDumps(t)
	session := server.Connect()
	loadChunks(t, session, "f", dumps[1].chunks(t))
	session.Must("BF.SCANDUMP", "f", "0")
	session.Must("DEL", "f")
	loadChunks(t, session, "f", dumps[0].chunks(t))
	items := dumps[0].items(0, dumps[0].Added)
	acrossRestarts(server, func(session *harness.Session) {
		session.Must("DEL", "copy")
		err := session.Dump("f", func(chunk harness.Chunk) error {
			session.Refused("start again", "BF.SCANDUMP", "f", "1")
			return session.Load("copy", chunk)
		})
		if err != nil {
			t.Fatal(err)
		}
		session.Holds("copy", items)
	})

	// bloomd copy turns such a dump back into RedisBloom's format.
	url, other := toolServer(t)
	tool(t, "copy", server.URL(), url).succeeds()
	dumps[0].checkLoaded(t, other, "f")
}

func TestChunksOfAnotherDumpOrWithDamageAreRefused(t *testing.T) {
	t.Parallel()
	session := harness.Start(t).Connect()
	items := harness.Items("a", 1000)
	session.Add("a", items)
	session.Add("b", harness.Items("b", 900))
	own, foreign := dumpChunks(t, session, "a"), dumpChunks(t, session, "b")
	damaged := []byte(own[1].Data)
	damaged[len(damaged)/2] ^= 1

	loadChunks(t, session, "copy", own[:1])
	for _, chunk := range []harness.Chunk{foreign[1], {Iterator: own[1].Iterator, Data: string(damaged)}, own[2]} {
		session.Refused("bad data", "BF.LOADCHUNK", "copy", fmt.Sprint(chunk.Iterator), chunk.Data)
	}
	loadChunks(t, session, "copy", own[1:])
	session.Holds("copy", items)
	session.Want(session.Must("BF.INFO", "a"), "BF.INFO", "copy")
}

// comparableDump returns a key's dump. A window's times count from its newest generation, and its checksums, which cover
// those times, are left out. That is because a dump dates them by the wall clock, and each process has its own lag behind that.
func comparableDump(c *harness.Session, key string) (string, error) {
	var content strings.Builder
	var window *dump.Plan
	err := c.Dump(key, func(chunk harness.Chunk) error {
		if window != nil {
			piece, err := window.Parse(chunk.Iterator, []byte(chunk.Data))
			fmt.Fprintf(&content, "%d %s %d", piece.Position, piece.Data, piece.Counts)
			return err
		}
		if content.Len() == 0 && dump.IsNativeHeader([]byte(chunk.Data)) {
			plan, err := dump.ParseHeader([]byte(chunk.Data))
			if err != nil {
				return err
			}
			if d := plan.Description; d.Window != 0 {
				newest := d.Layers[len(d.Layers)-1].Opened
				if age := time.Since(time.UnixMilli(newest)); age < -time.Second || age > 5*time.Minute {
					return fmt.Errorf("a window that this test made is dated %v ago", age)
				}
				window, d.Layers = plan, slices.Clone(d.Layers)
				for i := range d.Layers {
					d.Layers[i].Opened -= newest
				}
				fmt.Fprint(&content, d.Params, d.Layers)
				return nil
			}
		}
		content.WriteString(chunk.Data)
		return nil
	})
	return content.String(), err
}
