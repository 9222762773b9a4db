package guard

import (
	"cmp"
	"slices"
	"sync"
)

const (
	sampleBits   = 4
	sampleOneIn  = 1 << sampleBits
	maxSampled   = 4096 // distinct keys per second; the hottest are likely among the first
	refreshQueue = 4096
)

// refresher knows which keys are worth keeping fresh, and queues their refreshes.
type refresher[K comparable] struct {
	queue chan K

	samplesMu sync.Mutex
	samples   map[K]int // of this second's lookups

	mu        sync.Mutex
	hot       []K            // replaced, never changed
	requested map[K]struct{} // in this refresh period
}

func newRefresher[K comparable]() *refresher[K] {
	return &refresher[K]{queue: make(chan K, refreshQueue), samples: map[K]int{}, requested: map[K]struct{}{}}
}

// sample is told of one lookup in sampleOneIn, and never makes it wait.
func (r *refresher[K]) sample(key K) {
	if !r.samplesMu.TryLock() {
		return
	}
	if len(r.samples) < maxSampled {
		r.samples[key]++
	} else if n, known := r.samples[key]; known {
		r.samples[key] = n + 1
	}
	r.samplesMu.Unlock()
}

// updateHot ends a second of samples. With a rate of 0 no key is hot.
func (r *refresher[K]) updateHot(rate int) {
	var hot []K
	r.samplesMu.Lock()
	for key, n := range r.samples {
		if rate > 0 && n*sampleOneIn >= rate {
			hot = append(hot, key)
		}
	}
	slices.SortFunc(hot, func(a, b K) int { return cmp.Compare(r.samples[b], r.samples[a]) })
	clear(r.samples)
	r.samplesMu.Unlock()

	r.mu.Lock()
	defer r.mu.Unlock()
	r.hot = hot
}

func (r *refresher[K]) hotKeys() []K {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.hot
}

// request queues a refresh, once per period, so that one which fails is not
// repeated at the rate of lookups. If the queue is full, a later lookup asks again.
func (r *refresher[K]) request(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, done := r.requested[key]; done {
		return
	}
	select {
	case r.queue <- key:
		r.requested[key] = struct{}{}
	default:
	}
}

func (r *refresher[K]) allowRequests() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.requested)
}
