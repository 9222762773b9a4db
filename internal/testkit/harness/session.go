package harness

import (
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Session is a Client that fails its test. Use it from the test's own
// goroutine only, and the methods of Client from others.
type Session struct {
	*Client
	t testing.TB
}

// Connect opens a connection that is closed when the test ends.
func Connect(t testing.TB, addr string) *Session {
	t.Helper()
	client, err := Dial(addr)
	return newSession(t, client, err)
}

func newSession(t testing.TB, client *Client, err error) *Session {
	t.Helper()
	check(t, err)
	t.Cleanup(func() { client.Close() })
	return &Session{client, t}
}

// Must runs a command whose reply must not be an error.
func (s *Session) Must(args ...string) Reply {
	s.t.Helper()
	reply, err := s.Call(args...)
	check(s.t, err)
	return reply
}

// Want runs a command whose reply must be exactly want.
func (s *Session) Want(want Reply, args ...string) {
	s.t.Helper()
	if reply, err := s.Do(args...); err != nil || reply != want {
		s.t.Fatalf("%s: got %.200q (%v), want %.200q", describe(args), reply, err, want)
	}
}

// Refused runs a command whose reply must be an error that contains text.
func (s *Session) Refused(text string, args ...string) {
	s.t.Helper()
	if reply, err := s.Do(args...); err != nil || reply.Err() == nil || !strings.Contains(reply.Text(), text) {
		s.t.Fatalf("%s: got %.200q (%v), want an error with %q", describe(args), reply, err, text)
	}
}

// Figure returns a field of INFO ALL that must be an integer.
func (s *Session) Figure(name string) int64 {
	s.t.Helper()
	value, err := s.Client.Figure(name)
	check(s.t, err)
	return value
}

// Add adds items to a filter and returns how many were new.
func (s *Session) Add(key string, items []string) int {
	s.t.Helper()
	return s.countTrue("BF.MADD", key, items)
}

// Found returns how many of the items a filter reports.
func (s *Session) Found(key string, items []string) int {
	s.t.Helper()
	return s.countTrue("BF.MEXISTS", key, items)
}

// Holds fails the test if the filter denies any of the items.
func (s *Session) Holds(key string, items []string) {
	s.t.Helper()
	if found := s.Found(key, items); found != len(items) {
		s.t.Fatalf("%q denies %d of %d items", key, len(items)-found, len(items))
	}
}

func (s *Session) countTrue(command, key string, items []string) int {
	s.t.Helper()
	count := 0
	for batch := range slices.Chunk(items, 10_000) {
		reply := s.Must(slices.Concat([]string{command, key}, batch)...)
		answers := reply.Elements()
		if len(answers) != len(batch) {
			s.t.Fatalf("%s %s: %d answers to %d items, ending in %q", command, key, len(answers), len(batch), reply[max(0, len(reply)-80):])
		}
		for _, answer := range answers {
			if answer.True() {
				count++
			} else if !answer.False() {
				s.t.Fatalf("%s %s: got %q for an item", command, key, answer)
			}
		}
	}
	return count
}

// Items returns prefix+"0", prefix+"1" and so on, count in all.
func Items(prefix string, count int) []string {
	items := make([]string, count)
	for i := range items {
		items[i] = prefix + strconv.Itoa(i)
	}
	return items
}
