// Package ratelog logs events that clients can cause at will, without letting them fill the disk.
package ratelog

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	// Of each kind of event, the first linesPerPeriod of a period get a line. One more line at its end counts the rest.
	linesPerPeriod = 10
	period         = time.Minute
)

// An Event is one kind of line, with a limit of its own, so that a flood of one kind hides no other.
type Event struct {
	logger  *slog.Logger
	level   slog.Level
	message string

	mu    sync.Mutex  // guards the rest
	timer *time.Timer // ends the period; nil outside one
	count int         // in the period
}

// New returns an event, which must be flushed at the end.
func New(logger *slog.Logger, level slog.Level, message string) *Event {
	return &Event{logger: logger, level: level, message: message}
}

// Log notes that the event has happened. It calls details, for the line's keys and values, only if there is a line.
func (e *Event) Log(details func() []slog.Attr) {
	e.mu.Lock()
	if e.timer == nil {
		e.timer = time.AfterFunc(period, e.Flush)
	}
	e.count++
	logged := e.count <= linesPerPeriod
	e.mu.Unlock()
	if logged {
		e.logger.LogAttrs(context.Background(), e.level, e.message, details()...)
	}
}

// Flush ends the period, and logs how many events had no line.
func (e *Event) Flush() {
	e.mu.Lock()
	if e.timer != nil {
		e.timer.Stop()
	}
	omitted := e.count - linesPerPeriod
	e.timer, e.count = nil, 0
	e.mu.Unlock()
	if omitted > 0 {
		e.logger.Log(context.Background(), e.level, e.message, "omitted", omitted)
	}
}
