//go:build !linux

package load

// Without epoll there is no poller, and each stream gets a goroutine.
type poller struct {
	run   func(next func(*stream) bool) error
	close func() error
}

func newPoller([]*stream) (*poller, error) { return nil, nil }
