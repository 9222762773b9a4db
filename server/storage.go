package server

import (
	"errors"
	"fmt"

	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/session"
	"github.com/bloomd-io/bloomd/persist"
)

// openStorage loads and starts the keyspace, and puts it and its storage into
// options. It returns what stops them, with a last snapshot or without.
func (s *Server) openStorage(options *session.Options) (stop func(save bool) error, err error) {
	config := s.config
	if config.Group.given() {
		return s.openGroup(options)
	}
	keys := keyspace.New(keyspace.Options{MaxMemory: config.MaxMemory, Defaults: config.Defaults.params(), Stored: !config.InMemory})
	options.Keyspace = keys
	if config.InMemory {
		keys.Start(nil)
		return func(bool) error {
			keys.Close()
			return nil
		}, nil
	}

	fsync, err := config.fsync()
	if err != nil {
		return nil, err
	}
	store, err := persist.Open(persist.Options{Dir: config.Dir, Fsync: fsync, Logger: config.Logger}, keys)
	if err != nil {
		return nil, err
	}
	if keys.Clustered() {
		return nil, errors.Join(fmt.Errorf("%s holds one shard of a cluster, so alone it would deny the items of the others: start it with --raft-addr and --peers", config.Dir), store.CloseWithoutSave())
	}
	options.Storage = store
	return func(save bool) error {
		if save {
			return store.Close()
		}
		return store.CloseWithoutSave()
	}, nil
}
