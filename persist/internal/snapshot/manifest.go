package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/bloomd-io/bloomd/persist/internal/disk"
)

const (
	manifestFile = "MANIFEST"
	checksumLine = "\n%08x\n"
	checksumSize = 10
)

// A manifest names all that makes up a snapshot. Replacing its file is the one
// way in which a store changes. It is never altered once it is committed.
type manifest struct {
	Label
	Keyspace   []byte            `json:"keyspace,omitempty"` // the keyspace's header; nil before the first snapshot
	Generation uint64            `json:"generation"`         // starts the name of each table, and changes with an import
	Tables     map[uint64]int64  `json:"tables,omitempty"`   // sizes by number
	Pebble     map[string][]byte `json:"pebble,omitempty"`   // Pebble's own manifest and markers, by name

	// Estimates that tell when to compact: bytes of deleted filters and layers, of parts of
	// tables that newer ones replaced, and of Pebble's level 0.
	Garbage  uint64 `json:"garbage,omitempty"`
	Replaced int64  `json:"replaced,omitempty"`
	Level0   int64  `json:"level0,omitempty"`
}

// A Label says which point of its owner's log a snapshot stands for.
type Label struct {
	Journal *JournalStart `json:"journal,omitempty"` // nil in a member's directory of format 1
	Meta    []byte        `json:"meta,omitempty"`    // a group's
}

// A JournalStart is where replay begins.
type JournalStart struct {
	Segment  uint64 `json:"segment"`
	Position uint64 `json:"position"`
}

func (m *manifest) encode() ([]byte, error) {
	text, err := json.Marshal(m)
	return fmt.Appendf(text, checksumLine, crc32.Checksum(text, disk.Castagnoli)), err
}

func decodeManifest(data []byte) (*manifest, error) {
	text := data[:max(0, len(data)-checksumSize)]
	if string(data[len(text):]) != fmt.Sprintf(checksumLine, crc32.Checksum(text, disk.Castagnoli)) {
		return nil, errors.New("its checksum does not match")
	}
	var m manifest
	return &m, json.Unmarshal(text, &m)
}

func (m *manifest) bytes() (total int64) {
	for _, size := range m.Tables {
		total += size
	}
	return total
}

// tablePrefix turns Pebble's name for a table into the name of its file.
func (m *manifest) tablePrefix() string { return fmt.Sprintf("%d-", m.Generation) }

func (m *manifest) tableName(number uint64) string {
	return fmt.Sprintf("%s%06d%s", m.tablePrefix(), number, tableSuffix)
}
