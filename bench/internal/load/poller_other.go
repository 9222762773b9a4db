//go:build !linux

package load

import "time"

// Without epoll there is no poller, and each stream gets a goroutine.
type poller struct {
	run   func(next func(*stream) bool) error
	close func() error
	spin  bool
	spun  time.Duration
}

func newPoller([]*stream) (*poller, error) { return nil, nil }
