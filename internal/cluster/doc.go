// Package cluster shares Redis Cluster's slots among shards, each of which is a Raft group.
//
// Owning a slot is a fact in the owner's own log ([State]), which its keyspace checks where a request
// takes its keys. What a shard believes of other shards' slots ([Map]) is only a hint for MOVED. So
// there is no coordinator, and a shard that is lost costs only its own slots.
//
// Slots change hands in a move, which a [Machine] on each side's leader carries out:
//
//  1. The target logs that it is importing.
//  2. The source streams the filters, and the effects on them, while it serves them.
//  3. The source logs that the slots are frozen, and sends the rest. Their writes wait.
//  4. The target logs that it has received everything.
//  5. The source logs that it has released them. This is the one point of decision: before
//     it the move can be abandoned, and after it the move only goes forward.
//  6. The target logs that it owns them, and the source drops its copy.
//
// The stream lives in the two leaders' memory. If either changes before step 5, the source begins
// a new attempt. Every message names its attempt, so a late one does nothing.
//
// A log cannot tell what has happened to its directory. admission.go is for one that was emptied or put back
// from a copy, succession.go for one that was detached, and reclaim.go for one that is lost.
//
// A Machine has no goroutine, socket, file or clock, so a test can run many shards in one goroutine.
// A [Node] gives it those, and keeps track of the other shards.
package cluster
