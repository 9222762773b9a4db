// Package consensus keeps a keyspace in step with a Raft log, on go.etcd.io/raft.
// It has no goroutine, socket, file or clock: its owner delivers messages and ticks,
// and does the writes that it asks for. So a test can run whole groups in one goroutine.
//
// "The library" is etcd's Raft, and "thesis" is Ongaro's Consensus: Bridging Theory and Practice.
//
// The leader runs commands on its keyspace as a single node does, and the records of their
// effects travel in entries. Followers apply them, so all nodes hold the same bits.
// The leader's memory is therefore ahead of what is committed. Three rules make that safe:
//
//   - No reply leaves the leader before all that its command could see is committed, and
//     either that commit or a ReadIndex has shown that it still led ([Ticket]).
//   - No snapshot becomes durable before all that it has copied is committed ([Cut]).
//   - A leader that steps down with uncommitted records loads its keyspace anew (machine.go).
//
// Locks are taken in this order:
//
//	machine.mu      to apply an entry, load the keyspace, begin a snapshot or compact the log
//	machine.gate    shared to run commands; exclusive to change who may
//	the keyspace's
//	Replica.mu      to use the library
//	Leadership.mu   to append a record
//	Log.mu          to append or read entries
//	the journal's
package consensus
