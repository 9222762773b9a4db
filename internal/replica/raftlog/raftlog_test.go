package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
)

const entryCount = 40

func entry(index uint64) *raft.Log {
	return &raft.Log{Index: index, Term: 2, Data: bytes.Repeat([]byte{byte(index)}, int(index*index))}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func filled(t *testing.T) (dir, node string) {
	dir = filepath.Join(t.TempDir(), "raft")
	log, state, err := Open(dir)
	must(t, err)
	for index := range uint64(entryCount) {
		must(t, log.StoreLog(entry(index+1)))
	}
	must(t, errors.Join(state.SetUint64([]byte("CurrentTerm"), 2), state.SetGroup("g")))
	node, _, err = state.Identity()
	must(t, errors.Join(err, log.Close(), state.Close()))
	return dir, node
}

// verify opens the files and returns an error unless all that filled stored is there.
func verify(dir, node string) error {
	log, state, err := Open(dir)
	if err != nil {
		return err
	}
	defer log.Close()
	defer state.Close()
	for index := uint64(1); index <= entryCount; index++ {
		var got raft.Log
		if err := log.GetLog(index, &got); err != nil || !bytes.Equal(got.Data, entry(index).Data) || got.Term != 2 {
			return fmt.Errorf("entry %d is %+v (%w)", index, got, err)
		}
	}
	term, _ := state.GetUint64([]byte("CurrentTerm"))
	if id, group, _ := state.Identity(); id != node || group != "g" || term != 2 {
		return fmt.Errorf("the state is %q, %q, %d", id, group, term)
	}
	return nil
}

func TestEverythingOutlastsARestart(t *testing.T) {
	must(t, verify(filled(t)))
}

func TestEitherEndOfTheLogCanBeRemoved(t *testing.T) {
	log, state, err := Open(filepath.Join(t.TempDir(), "raft"))
	must(t, err)
	defer log.Close()
	defer state.Close()
	var entries []*raft.Log
	for index := range uint64(5 * compactionStep) {
		entries = append(entries, &raft.Log{Index: index + 1})
	}
	must(t, log.StoreLogs(entries))
	for _, step := range []struct{ from, to, first, last uint64 }{
		{1, 2500, 2501, 5 * compactionStep}, {3000, 5 * compactionStep, 2501, 2999}, {2501, 2999, 0, 0}, {0, 0, 0, 0},
	} {
		must(t, log.DeleteRange(step.from, step.to))
		first, _ := log.FirstIndex()
		last, _ := log.LastIndex()
		if err := log.GetLog(step.to, new(raft.Log)); first != step.first || last != step.last || !errors.Is(err, raft.ErrLogNotFound) {
			t.Fatalf("%+v: the log runs from %d to %d (%v)", step, first, last, err)
		}
	}
}

func TestANewDirectoryIsANewNode(t *testing.T) {
	_, one := filled(t)
	if _, other := filled(t); one == other || len(one) != 40 {
		t.Fatalf("the ids are %q and %q", one, other)
	}
}

func TestAMissingFileStopsTheStart(t *testing.T) {
	for _, name := range []string{logFile, stateFile} {
		dir, node := filled(t)
		must(t, os.Remove(filepath.Join(dir, name)))
		if damage, ok := errors.AsType[*DamageError](verify(dir, node)); !ok || !strings.Contains(damage.Error(), name) {
			t.Errorf("without %s: got %v", name, damage)
		}
	}
}

func TestAFlippedBitCostsNothingOrStopsTheStart(t *testing.T) {
	dir, node := filled(t)
	random, noticed := rand.New(rand.NewPCG(1, 2)), 0
	for _, name := range []string{logFile, stateFile} {
		path := filepath.Join(dir, name)
		original, err := os.ReadFile(path)
		must(t, err)
		for range 150 {
			at := random.IntN(len(original))
			for original[at] == 0 {
				at = random.IntN(len(original))
			}
			damaged := bytes.Clone(original)
			damaged[at] ^= 1 << random.IntN(8)
			must(t, errors.Join(os.Remove(path), os.WriteFile(path, damaged, 0o600))) // a refused file may stay locked
			err := verify(dir, node)
			if _, refused := errors.AsType[*DamageError](err); refused {
				noticed++
			} else if err != nil {
				t.Errorf("%s, byte %d: %v", name, at, err)
			}
		}
		must(t, errors.Join(os.Remove(path), os.WriteFile(path, original, 0o600)))
	}
	if noticed == 0 {
		t.Fatal("no damage was noticed")
	}
}
