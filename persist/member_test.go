package persist

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/bloomd-io/bloomd/persist/internal/snapshot"
)

// A member is a group's directory, loaded into a keyspace that has no log.
type member struct {
	*Member
	next     *testCut
	replayed []string
}

// A testCut is the source of a member's snapshots, and each of them.
type testCut struct {
	journalCut
	m      *Member
	settle func() error
	keep   uint64
}

func (c *testCut) Cut() (Cut, error) {
	c.snapshot = c.m.keyspace.Snapshot()
	return c, nil
}

func (c *testCut) Settle(context.Context) error { return c.settle() }
func (c *testCut) Stored(uint64) uint64         { return c.keep }

func openMember(t *testing.T, fs vfs.FS) (m member) {
	t.Helper()
	options, ks := small(fs, Always), newKeyspace()
	open := func() (err error) {
		m.Member, err = OpenMember(options, ks, func([]byte, uint64) (Replay, error) {
			return func(record []byte, _ uint64) error {
				m.replayed = append(m.replayed, string(record))
				return nil
			}, nil
		})
		return err
	}
	err := open()
	if errors.Is(err, ErrSingleNode) {
		must(t, ConvertToMember(options, []byte("new")))
		err = open()
	}
	must(t, err)
	t.Cleanup(func() { _ = m.CloseWithoutSave() })
	_, err = m.Load()
	must(t, err)
	ks.Start(nil)
	m.next = &testCut{m: m.Member}
	m.prepare(m.next) // and no scheduler, so that each snapshot is the test's
	return m
}

func (m member) saveWith(meta string, settle func() error) error {
	m.next.meta, m.next.settle, m.next.position, m.next.keep = []byte(meta), settle, m.Tail(), m.Tail()
	return m.Save()
}

func (m member) save(t *testing.T, meta string, changes ...change) string {
	t.Helper()
	for _, do := range changes {
		must(t, commit(m.keyspace.NewSession(), do))
	}
	must(t, m.saveWith(meta, func() error { return nil }))
	return state(t, m.keyspace)
}

func (m member) receive(stream []byte) error {
	return m.Import(bytes.NewReader(stream), func() ([]byte, uint64, error) { return []byte("received"), m.Tail(), nil }, func() error {
		m.keyspace.Reset()
		_, err := m.Load()
		return err
	})
}

func (m member) want(t *testing.T, meta, state string) {
	t.Helper()
	if string(m.Meta()) != meta {
		t.Fatalf("the metadata is %q, want %q", m.Meta(), meta)
	}
	wantState(t, m.keyspace, state)
}

func readExport(t *testing.T, export *Export) []byte {
	t.Helper()
	stream, err := io.ReadAll(export)
	must(t, errors.Join(err, export.Close()))
	if int64(len(stream)) != export.Size {
		t.Fatalf("the export has %d bytes, and said %d", len(stream), export.Size)
	}
	return stream
}

func exported(t *testing.T) (stream []byte, state string) {
	t.Helper()
	sender := openMember(t, vfs.NewMem())
	sender.save(t, "some", reserve("large", 200_000), add("large", 0, 100), add("gone", 0, 10))
	state = sender.save(t, "sent", add("large", 100, 101), remove("gone"))
	export, err := sender.Export()
	must(t, err)
	sender.save(t, "later", remove("large")) // the export outlives its tables' use
	if string(export.Meta) != "sent" {
		t.Fatalf("the export's metadata is %q", export.Meta)
	}
	return readExport(t, export), state
}

func TestImportReplacesTheSnapshotAtomically(t *testing.T) {
	stream, sent := exported(t)
	disk, importing, random := vfs.NewCrashableMem(), false, rand.New(rand.NewPCG(3, 3))
	var crashes []*vfs.MemFS
	receiver := openMember(t, failing(disk, func(op errorfs.Op) bool {
		if importing && isWrite(op) {
			crashes = append(crashes, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: random.IntN(101), RNG: random}))
		}
		return false
	}))
	own := receiver.save(t, "own", add("own", 0, 500))
	receiver.Append([]byte("an entry"))
	must(t, receiver.Sync())
	importing = true
	must(t, receiver.receive(stream))
	importing = false

	outcomes := map[string]bool{}
	for _, crashed := range crashes {
		m := openMember(t, crashed)
		if outcomes[string(m.Meta())] = true; string(m.Meta()) == "own" && len(m.replayed) == 1 {
			m.want(t, "own", own)
		} else if len(m.replayed) != 0 {
			t.Fatal("the old log follows the new snapshot")
		} else {
			m.want(t, "received", sent)
		}
	}
	if len(outcomes) != 2 {
		t.Errorf("the crashes left only %v", outcomes)
	}
	receiver.want(t, "received", sent)
	next := receiver.save(t, "next", add("large", 101, 200))
	openMember(t, powerCut(disk)).want(t, "next", next)
}

func TestDamagedImportChangesNothing(t *testing.T) {
	stream, _ := exported(t)
	flipped := func(offset int) []byte {
		damaged := bytes.Clone(stream)
		damaged[offset] ^= 1
		return damaged
	}
	disk := vfs.NewCrashableMem()
	receiver := openMember(t, disk)
	own, size := receiver.save(t, "own", add("own", 0, 500)), directoryBytes(t, disk)
	for i, damaged := range [][]byte{nil, stream[:50], stream[:len(stream)-1], flipped(0), flipped(50), flipped(len(stream) - 1), flipped(len(stream) / 2)} {
		if receiver.receive(damaged) == nil {
			t.Fatalf("stream %d was accepted", i)
		}
		if got := directoryBytes(t, disk); got != size {
			t.Errorf("stream %d left %d bytes", i, got-size)
		}
	}
	openMember(t, powerCut(disk)).want(t, "own", own)
}

func TestSaveCommitsNothingUntilTheLogIsDurable(t *testing.T) {
	disk := vfs.NewCrashableMem()
	m := openMember(t, disk)
	first := m.save(t, "first", reserve("f", 1_000_000), add("f", 0, 1000))
	must(t, commit(m.keyspace.NewSession(), add("f", 1000, 2000)))

	errNoMajority := errors.New("no majority")
	if err := m.saveWith("failed", func() error { return errNoMajority }); !errors.Is(err, errNoMajority) {
		t.Fatalf("got %v", err)
	}
	openMember(t, powerCut(disk)).want(t, "first", first)
	second := m.save(t, "second")
	openMember(t, powerCut(disk)).want(t, "second", second)
}

func TestNewFilterDoesNotInheritTheChunksOfAnUnfinishedSnapshot(t *testing.T) {
	for _, earlier := range []bool{false, true} {
		disk := vfs.NewCrashableMem()
		m := openMember(t, disk)
		if earlier {
			m.save(t, "some", add("earlier", 0, 10))
		}
		before := m.snapshots.Bytes()
		must(t, commit(m.keyspace.NewSession(), reserve("lost", 1_000_000)))
		must(t, commit(m.keyspace.NewSession(), add("lost", 0, 1000)))
		err := m.saveWith("failed", func() error {
			if m.snapshots.Bytes() > before {
				return errors.New("no longer the leader")
			}
			return nil
		})
		if err == nil || m.snapshots.Bytes() == before {
			t.Fatalf("want chunks without a snapshot: %v", err)
		}

		disk = powerCut(disk)
		want := openMember(t, disk).save(t, "some", reserve("same id", 1_000_000), add("same id", 0, 1))
		openMember(t, powerCut(disk)).want(t, "some", want)
	}
}

func TestDirectoryChangesOwnerOnlyByConversion(t *testing.T) {
	disk := vfs.NewCrashableMem()
	options := small(disk, Always)
	n := open(t, options)
	n.do(t, add("f", 0, 500))
	want := state(t, n.keyspace)
	must(t, n.CloseWithoutSave())
	if _, err := OpenMember(options, newKeyspace(), nil); !errors.Is(err, ErrSingleNode) {
		t.Fatalf("a member on a single node's directory: %v", err)
	}

	m := openMember(t, disk)
	m.want(t, "new", want)
	must(t, m.SetMeta([]byte("founded")))
	m.Append([]byte("no record of a keyspace"))
	must(t, m.CloseWithoutSave())
	if _, err := tryOpen(options); err == nil || !strings.Contains(err.Error(), "group") {
		t.Fatalf("a single node on a member's directory: %v", err)
	}
	disk = powerCut(disk)
	m = openMember(t, disk)
	m.want(t, "founded", want)

	must(t, m.ConvertToSingle())
	wantState(t, open(t, small(powerCut(disk), Always)).keyspace, want)
}

func TestAScanFindsEveryRecordThatIsKept(t *testing.T) {
	disk, random := vfs.NewCrashableMem(), rand.New(rand.NewPCG(1, 0))
	m := openMember(t, disk)
	var records []string
	starts := []uint64{m.Tail()}
	check := func(first int) {
		t.Helper()
		for from := first; from < len(records); from += 1 + random.IntN(20) {
			var got []string
			must(t, m.Scan(starts[from], func(record []byte) bool {
				got = append(got, string(record))
				return len(got) < 30
			}))
			if !slices.Equal(got, records[from:min(from+30, len(records))]) {
				t.Fatalf("the scan from record %d differs", from)
			}
		}
	}
	for i := range 400 {
		records = append(records, strings.Repeat(strconv.Itoa(i), 1+random.IntN(3000)>>random.IntN(8)))
		if starts = append(starts, m.Append([]byte(records[i]))); random.IntN(3) == 0 {
			must(t, m.Sync())
		}
	}
	must(t, m.Sync())
	check(0)

	*m.next = testCut{journalCut{position: starts[390], meta: []byte("later")}, m.Member, func() error { return nil }, starts[350]}
	if must(t, m.Save()); m.Scan(starts[0], func([]byte) bool { return true }) == nil {
		t.Error("the snapshot released nothing")
	}
	check(350)
	if m = openMember(t, powerCut(disk)); !slices.Equal(m.replayed, records[390:]) {
		t.Errorf("%d records were replayed", len(m.replayed))
	}
	check(390)
}

func TestAJournalIsAddedWholeWhateverWriteACrashFollows(t *testing.T) {
	disk, random := vfs.NewCrashableMem(), rand.New(rand.NewPCG(4, 4))
	m := openMember(t, disk)
	want := m.save(t, "old", add("f", 0, 500))
	must(t, m.snapshots.Relabel(snapshot.Label{Meta: []byte("old")})) // as format 1 had it
	must(t, m.CloseWithoutSave())

	entries := []string{"first", strings.Repeat("long", 1<<18), "last"}
	convert := func(fs vfs.FS) {
		must(t, AddJournal(small(fs, Always), func(meta []byte, add func([]byte) error) ([]byte, error) {
			for _, entry := range entries {
				must(t, add([]byte(entry)))
			}
			return append(meta, " converted"...), nil
		}))
	}
	var mu sync.Mutex
	var crashes []*vfs.MemFS
	convert(failing(disk, func(op errorfs.Op) bool {
		if mu.Lock(); isWrite(op) {
			crashes = append(crashes, disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: random.IntN(3) * 50, RNG: random}))
		}
		mu.Unlock()
		return false
	}))
	for i, crashed := range append(crashes, powerCut(disk)) {
		convert(crashed)
		m := openMember(t, crashed)
		if m.want(t, "old converted", want); !slices.Equal(m.replayed, entries) {
			t.Fatalf("after crash %d, %d entries are left", i, len(m.replayed))
		}
	}
}

func TestAnAcceptedImportWaitsForRoom(t *testing.T) {
	stream, sent := exported(t)
	disk, refusals := vfs.NewCrashableMem(), 5
	importing := false
	receiver := openMember(t, failing(disk, func(op errorfs.Op) bool {
		full := importing && refusals > 0 && op.Kind == errorfs.OpFileWrite && strings.HasSuffix(op.Path, "MANIFEST.tmp")
		if full {
			refusals--
		}
		return full
	}))
	importing = true
	must(t, receiver.receive(stream))
	if refusals != 0 {
		t.Fatalf("the disk had %d refusals left", refusals)
	}
	openMember(t, powerCut(disk)).want(t, "received", sent)
}

func TestAnImportThatLeavesNoRoomForItsManifestIsRefusedBeforeItIsAccepted(t *testing.T) {
	stream, _ := exported(t)
	full := false
	receiver := openMember(t, failing(vfs.NewMem(), func(op errorfs.Op) bool {
		return full && op.Kind == errorfs.OpFileWrite && !strings.Contains(op.Path, ".sst")
	}))
	own := receiver.save(t, "own", add("own", 0, 500))
	full = true
	err := receiver.Import(bytes.NewReader(stream), func() ([]byte, uint64, error) { return nil, 0, errors.New("it was accepted") }, nil)
	if !errors.Is(err, ErrUnwritable) {
		t.Fatal(err)
	}
	receiver.want(t, "own", own)
}

// A node saves before it stops, and waits for its clients' SAVE, so a Save that hangs keeps it from stopping.
func TestASaveGivesUpOnAnImportThatDoesNotEnd(t *testing.T) {
	t.Parallel()
	stream, _ := exported(t)
	disk, stalled := vfs.NewCrashableMem(), make(chan struct{})
	importing, noteStall := false, sync.OnceFunc(func() { close(stalled) })
	receiver := openMember(t, failing(disk, func(op errorfs.Op) bool {
		full := importing && op.Kind == errorfs.OpFileWrite && strings.HasSuffix(op.Path, "MANIFEST.tmp")
		if full {
			noteStall()
		}
		return full
	}))
	own := receiver.save(t, "own", add("own", 0, 500))
	importing = true
	imported := make(chan error, 1)
	go func() { imported <- receiver.receive(stream) }()
	<-stalled
	defer time.AfterFunc(30*time.Second, receiver.Stop).Stop()
	if err := receiver.Save(); !errors.Is(err, errImporting) {
		t.Errorf("the save gave %v", err)
	}
	receiver.Stop()
	if err := <-imported; !errors.Is(err, ErrUnwritable) {
		t.Errorf("the import gave %v", err)
	}
	openMember(t, powerCut(disk)).want(t, "own", own)
}
