// Package torture tests every feature with every other, on real processes that are killed, paused, cut off and starved.
//
// A run has a node, a group or a cluster, which starts from the files of format 1, and these actors:
//
//   - Owners send all kinds of requests to keys of their own, and compare each reply with a model. They also read those keys
//     through client-side caches, mirrors, dumps and restored backups.
//   - Writers add to ledgers: shared filters from which nothing is ever removed.
//   - An operator looks at the nodes, and in a cluster a mover moves slots.
//   - The test's own goroutine causes faults and changes in rounds, and after each waits for the servers to recover.
//
// A fault excuses an actor from a check, so two rules keep a run from passing on excuses: each refusal must have a possible cause
// (refusals_test.go), and each check must succeed in every period of two minutes (progress_test.go).
//
// The seed fixes each actor's random choices, but not how the actors interleave. So a failure reports all that led to it.
package torture
