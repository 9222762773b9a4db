package raftlog

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"

	"go.etcd.io/bbolt"
)

const (
	nodeKey  = "Node"
	groupKey = "Group"
)

// stateKeys are ours and Raft's. All are written when the file is made, so that none can go missing unnoticed.
var stateKeys = []string{nodeKey, groupKey, "CurrentTerm", "LastVoteTerm", "LastVoteCand"}

// State is a [raft.StableStore] with a checksum after each value. It also holds the node's identity.
type State struct{ db *bbolt.DB }

// NewID returns a new id for a node or a group: 40 hexadecimal digits, like a node's id in Redis.
func NewID() string {
	var id [20]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// Identity returns the node's id, which is made with the file and lost with it,
// and the id of its group, which is empty until it has one.
func (s *State) Identity() (node, group string, err error) {
	nodeID, nodeErr := s.Get([]byte(nodeKey))
	groupID, groupErr := s.Get([]byte(groupKey))
	return string(nodeID), string(groupID), errors.Join(nodeErr, groupErr)
}

// SetGroup binds the node to a group for good.
func (s *State) SetGroup(group string) error { return s.Set([]byte(groupKey), []byte(group)) }

// Set makes a value durable.
func (s *State) Set(key, value []byte) error {
	return s.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(root).Put(key, seal(key, bytes.Clone(value))) })
}

// Get returns a value, or nil if it is empty.
func (s *State) Get(key []byte) (value []byte, err error) {
	err = s.db.View(func(tx *bbolt.Tx) (err error) {
		value, err = unseal(key, tx.Bucket(root).Get(key))
		return err
	})
	if len(value) == 0 {
		return nil, err
	}
	return value, err
}

// SetUint64 makes a number durable.
func (s *State) SetUint64(key []byte, value uint64) error {
	return s.Set(key, binary.AppendUvarint(nil, value))
}

// GetUint64 returns a number, or 0 if it was never set.
func (s *State) GetUint64(key []byte) (uint64, error) {
	stored, err := s.Get(key)
	value, _ := binary.Uvarint(stored)
	return value, err
}

// Close closes the file.
func (s *State) Close() error { return s.db.Close() }

func (s *State) initialize() error {
	for _, key := range stateKeys {
		if err := s.Set([]byte(key), nil); err != nil {
			return err
		}
	}
	return s.Set([]byte(nodeKey), []byte(NewID()))
}

func (s *State) check() error {
	for _, key := range stateKeys {
		if _, err := s.Get([]byte(key)); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	return nil
}
