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
	return &raft.Log{Index: index, Term: 2, Data: fmt.Appendf(nil, "%0300d", index)}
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
		if err := log.GetLog(index, &got); err != nil || !bytes.Equal(got.Data, entry(index).Data) || got.Extensions != nil {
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
			must(t, os.WriteFile(path, damaged, 0o600))
			err := verify(dir, node)
			if _, refused := errors.AsType[*DamageError](err); refused {
				noticed++
			} else if err != nil {
				t.Errorf("%s, byte %d: %v", name, at, err)
			}
		}
		must(t, os.WriteFile(path, original, 0o600))
	}
	if noticed == 0 {
		t.Fatal("no damage was noticed")
	}
}
