package metrics

import (
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

// readPatience is how long a scrape waits for the keyspace, which a script can hold for seconds.
const readPatience = 500 * time.Millisecond

// recent wraps read so that it returns its previous result if it takes too long. The slow read then
// goes on, for the next call. recent itself calls read once, so that there is always a previous result.
func recent[T any](read func() T) func() T {
	var (
		reads singleflight.Group
		last  atomic.Pointer[T]
	)
	last.Store(new(read()))
	return func() T {
		select {
		case <-reads.DoChan("", func() (any, error) { last.Store(new(read())); return nil, nil }):
		case <-time.After(readPatience):
		}
		return *last.Load()
	}
}
