package replica

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/replica/consensus"
	"github.com/bloomd-io/bloomd/internal/replica/format1"
	"github.com/bloomd-io/bloomd/persist"
)

// meta is stored with the snapshot, as JSON.
type meta struct {
	Node    consensus.ID // made with the directory, and lost with it
	Group   string       // empty until the node has one
	OldCopy bool         `json:",omitempty"` // a peer has shown that the directory is an old copy
	// Diverged says that the directory holds committed writes that the group's leader lacked.
	Diverged bool `json:",omitempty"`
	consensus.Label
}

func parseMeta(data []byte) (m meta, err error) {
	if err = json.Unmarshal(data, &m); err != nil {
		err = fmt.Errorf("reading the snapshot's label: %w", err)
	}
	return m, err
}

func (m meta) encode() []byte {
	data, _ := json.Marshal(m) // strings and numbers cannot fail
	return data
}

// changeMeta is for a node whose store takes no snapshot meanwhile: one without a group, or one that has stopped.
func (n *Node) changeMeta(change func(*meta)) error {
	m, err := parseMeta(n.store.Meta())
	if err != nil {
		return err
	}
	change(&m)
	return n.store.SetMeta(m.encode())
}

// newID returns an id for a node or a group.
func newID() string {
	var id [20]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

func loader(store *persist.Member) consensus.Loader {
	return func(*keyspace.Keyspace) (consensus.Label, error) {
		data, err := store.Load()
		if err != nil {
			return consensus.Label{}, err
		}
		m, err := parseMeta(data)
		return m.Label, err
	}
}

// A directory is a member's data directory, opened: its log is replayed, and its keyspace is still empty.
type directory struct {
	store *persist.Member
	meta  meta
	log   *consensus.Log
}

// openDirectory opens a member's directory. It converts one that is new, a single node's, or of format 1.
func openDirectory(options persist.Options, keys *keyspace.Keyspace) (directory, error) {
	d, err := openMember(options, keys)
	if errors.Is(err, persist.ErrSingleNode) {
		if err = persist.ConvertToMember(options, meta{Node: consensus.ID(newID())}.encode()); err == nil {
			d, err = openMember(options, keys)
		}
	}
	if damage, ok := errors.AsType[*persist.DamageError](err); ok {
		err = fmt.Errorf("cannot use %s: %w; going on without it could lose acknowledged adds: "+
			"move this node's data directory aside and start it again, and it fetches everything from the group", damage.Path, damage.Cause)
	}
	return d, err
}

func openMember(options persist.Options, keys *keyspace.Keyspace) (d directory, err error) {
	open := func() {
		d.store, err = persist.OpenMember(options, keys, func(data []byte, position uint64) (_ persist.Replay, err error) {
			d.meta, err = parseMeta(data)
			d.log = consensus.NewLog(d.meta.Label, position, consensus.Limits{})
			return d.log.Replay, err
		})
	}
	old := filepath.Join(options.Dir, format1.Dir)
	if open(); errors.Is(err, persist.ErrNoJournal) {
		options.Logger.Info("converting the group's log from format 1", "dir", options.Dir)
		err = persist.AddJournal(options, func(label []byte, add func(record []byte) error) ([]byte, error) {
			member, err := format1.Convert(old, label, add)
			if member.Node == "" { // it was stopped during its very first start
				member.Node = consensus.ID(newID())
			}
			return meta{Node: member.Node, Group: member.Group, Label: member.Label}.encode(), err
		})
		if err != nil {
			return d, fmt.Errorf("converting the group's log from format 1: %w", err)
		}
		open()
	}
	if err == nil {
		if err = os.RemoveAll(old); err != nil {
			err = errors.Join(err, d.store.CloseWithoutSave())
		}
	}
	return d, err
}

// Detach turns the directory of a stopped member into a single node's, with all
// that its log holds. It is the way out when a majority is lost for good.
// It reports whether the directory is still one shard of a cluster, which leaveCluster ends.
func Detach(dir string, leaveCluster bool, logger *slog.Logger) (shard bool, _ error) {
	errNoMember := fmt.Errorf("%s is not the directory of a member of a group", dir)
	if !persist.IsDirectory(dir) {
		return false, errNoMember
	}
	keys := keyspace.New(keyspace.Options{Stored: true, LogDefaults: true})
	keys.Follow(true)
	defer keys.Reset()
	options := persist.Options{Dir: dir, Logger: logger}
	d, err := openMember(options, keys)
	if errors.Is(err, persist.ErrSingleNode) && leaveCluster { // it may have been detached as a shard before
		d, err = openDirectory(options, keys)
	}
	if errors.Is(err, persist.ErrSingleNode) {
		return false, errNoMember
	} else if err != nil {
		return false, err
	}
	// Entries that this node does not know to be committed may still have been acknowledged, so apply them too.
	if err = consensus.Fold(keys, loader(d.store), d.log, d.store); err == nil {
		if leaveCluster {
			keys.LeaveCluster()
		}
		err = d.store.ConvertToSingle()
	}
	return keys.Clustered(), errors.Join(err, d.store.CloseWithoutSave())
}
