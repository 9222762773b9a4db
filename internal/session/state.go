package session

import "time"

// A Label is a text by which a client describes itself.
type Label int

// The labels of a connection.
const (
	ClientName Label = iota
	LibraryName
	LibraryVersion
)

// State is what other connections can see of a session, as of its last batch.
type State struct {
	Labels [LibraryVersion + 1]string

	Active   time.Duration // by the engine's clock
	Last     *Command
	Commands uint64
	DB       int
	Protocol int
	InMulti  bool
	Queued   int
	Tracking bool
}

// LabelsSize returns the bytes in the labels.
func (s *State) LabelsSize() int64 {
	return int64(len(s.Labels[ClientName]) + len(s.Labels[LibraryName]) + len(s.Labels[LibraryVersion]))
}

// State may be called from any goroutine.
func (s *Session) State() State {
	s.stripe.mu.Lock()
	defer s.stripe.mu.Unlock()
	return s.shown
}

// SetLabel changes a label at once.
func (s *Session) SetLabel(which Label, text string) {
	s.stripe.mu.Lock()
	defer s.stripe.mu.Unlock()
	s.shown.Labels[which] = text
}

// Show brings the session's state up to date, with the running request as its last.
func (s *Session) Show(args [][]byte) {
	s.work.tally.last, _ = s.table.Resolve(args)
	s.publish()
}
