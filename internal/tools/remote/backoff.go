package remote

import (
	"context"
	"time"
)

const (
	// retryTime is longer than an election takes.
	retryTime    = 12 * time.Second
	leastRetries = 2
)

// A Backoff spaces the retries of one operation.
type Backoff struct {
	started time.Time
	retries int
}

// Pause waits before a retry, or returns false if there should be none.
func (b *Backoff) Pause(ctx context.Context) bool {
	if b.retries++; b.retries == 1 {
		b.started = time.Now()
		return true
	}
	spent := time.Since(b.started)
	if spent > retryTime && b.retries > leastRetries {
		return false
	}
	select {
	case <-time.After(min(spent+20*time.Millisecond, time.Second)):
		return true
	case <-ctx.Done():
		return false
	}
}
