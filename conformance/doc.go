// Package conformance tests bloomd from outside, as a process behind a socket:
// recorded replies, real clients, crashes and groups. See docs/testing.md.
package conformance
