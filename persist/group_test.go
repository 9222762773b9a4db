package persist

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// A member is a group's directory, loaded into a keyspace that has no log.
type member struct {
	*Snapshots
	keyspace *keyspace.Keyspace
}

func openMember(t *testing.T, fs vfs.FS) member {
	t.Helper()
	snapshots, err := OpenSnapshots(small(fs, Always))
	must(t, err)
	m := member{snapshots, newKeyspace()}
	m.keyspace.Start(nil)
	t.Cleanup(m.keyspace.Close)
	must(t, m.Load(m.keyspace))
	return m
}

func (m member) save(t *testing.T, meta string, changes ...change) string {
	t.Helper()
	for _, do := range changes {
		must(t, commit(m.keyspace.NewSession(), do))
	}
	must(t, m.Save(t.Context(), m.keyspace.Snapshot(), []byte(meta), func() error { return nil }))
	return state(t, m.keyspace)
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
	sender.save(t, "", reserve("large", 200_000), add("large", 0, 100), add("gone", 0, 10))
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
	importing = true
	must(t, receiver.Import(bytes.NewReader(stream), []byte("received")))
	importing = false

	for _, crashed := range crashes {
		if m := openMember(t, crashed); string(m.Meta()) == "own" {
			m.want(t, "own", own)
		} else {
			m.want(t, "received", sent)
		}
	}
	receiver.keyspace.Reset()
	must(t, receiver.Load(receiver.keyspace))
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
		if receiver.Import(bytes.NewReader(damaged), []byte("received")) == nil {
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
	if err := m.Save(t.Context(), m.keyspace.Snapshot(), nil, func() error { return errNoMajority }); !errors.Is(err, errNoMajority) {
		t.Fatalf("got %v", err)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := m.Save(cancelled, m.keyspace.Snapshot(), nil, func() error { return nil }); !errors.Is(err, context.Canceled) {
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
			m.save(t, "", add("earlier", 0, 10))
		}
		before := m.Bytes()
		must(t, commit(m.keyspace.NewSession(), reserve("lost", 1_000_000)))
		must(t, commit(m.keyspace.NewSession(), add("lost", 0, 1000)))
		err := m.Save(t.Context(), m.keyspace.Snapshot(), nil, func() error {
			if m.Bytes() > before {
				return errors.New("deposed")
			}
			return nil
		})
		if err == nil || m.Bytes() == before {
			t.Fatalf("want chunks without a snapshot: %v", err)
		}

		disk = powerCut(disk)
		want := openMember(t, disk).save(t, "", reserve("same id", 1_000_000), add("same id", 0, 1))
		openMember(t, powerCut(disk)).want(t, "", want)
	}
}

func TestDirectoryChangesOwnerOnlyByConversion(t *testing.T) {
	disk := vfs.NewCrashableMem()
	options := small(disk, Always)
	n := open(t, options)
	n.do(t, add("f", 0, 500))
	want := state(t, n.keyspace)
	must(t, n.CloseWithoutSave())
	if _, err := OpenSnapshots(options); !errors.Is(err, ErrSingleNode) {
		t.Fatalf("a member on a single node's directory: %v", err)
	}

	must(t, ConvertToGroup(options))
	if _, err := tryOpen(options); err == nil || !strings.Contains(err.Error(), "group") {
		t.Fatalf("a single node on a member's directory: %v", err)
	}
	m := openMember(t, disk)
	m.want(t, "", want)
	must(t, m.SetMeta([]byte("founded")))
	must(t, m.Close())
	openMember(t, powerCut(disk)).want(t, "founded", want)

	must(t, ConvertToSingle(options))
	wantState(t, open(t, small(powerCut(disk), Always)).keyspace, want)
}

func TestMemberIsUnwritableOnANearlyFullDisk(t *testing.T) {
	for available, want := range map[uint64]error{1 << 20: ErrUnwritable, 1 << 30: nil} {
		disk := vfs.NewMem()
		disk.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: available, TotalBytes: 1 << 30})
		if err := openMember(t, disk).Writable(); !errors.Is(err, want) {
			t.Errorf("with %d bytes free: %v", available, err)
		}
	}
}
