package guard

import (
	"cmp"
	"maps"
	"slices"
	"sync"
)

const (
	sampleBits   = 4
	sampleOneIn  = 1 << sampleBits
	maxSampled   = 4096 // distinct keys per second; the hottest are likely among the first
	refreshQueue = 4096
)

// keeper knows which keys are worth keeping fresh, and queues their refreshes.
type keeper[K comparable] struct {
	queue chan K

	samplesMu sync.Mutex
	samples   map[K]int // of this second's lookups

	mu        sync.Mutex
	hot       []K // replaced, never changed
	pinned    map[K]struct{}
	requested map[K]struct{} // in this refresh period
}

func newKeeper[K comparable]() *keeper[K] {
	return &keeper[K]{queue: make(chan K, refreshQueue), samples: map[K]int{}, pinned: map[K]struct{}{}, requested: map[K]struct{}{}}
}

// sample is told of one lookup in sampleOneIn, and never makes it wait.
func (k *keeper[K]) sample(key K) {
	if !k.samplesMu.TryLock() {
		return
	}
	if len(k.samples) < maxSampled {
		k.samples[key]++
	} else if n, known := k.samples[key]; known {
		k.samples[key] = n + 1
	}
	k.samplesMu.Unlock()
}

// electHot ends a second of samples. With a rate of 0 no key is hot.
func (k *keeper[K]) electHot(rate int) {
	var hot []K
	k.samplesMu.Lock()
	for key, n := range k.samples {
		if rate > 0 && n*sampleOneIn >= rate {
			hot = append(hot, key)
		}
	}
	slices.SortFunc(hot, func(a, b K) int { return cmp.Compare(k.samples[b], k.samples[a]) })
	clear(k.samples)
	k.samplesMu.Unlock()

	k.mu.Lock()
	defer k.mu.Unlock()
	k.hot = hot
}

func (k *keeper[K]) hotKeys() []K {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.hot
}

// request queues a refresh, once per period, so that one which fails is not
// repeated at the rate of lookups. If the queue is full, a later lookup asks again.
func (k *keeper[K]) request(key K) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if _, done := k.requested[key]; done {
		return
	}
	select {
	case k.queue <- key:
		k.requested[key] = struct{}{}
	default:
	}
}

func (k *keeper[K]) allowRequests() {
	k.mu.Lock()
	defer k.mu.Unlock()
	clear(k.requested)
}

func (k *keeper[K]) pin(keys []K) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, key := range keys {
		k.pinned[key] = struct{}{}
	}
}

func (k *keeper[K]) unpin(keys []K) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, key := range keys {
		delete(k.pinned, key)
	}
}

func (k *keeper[K]) pinnedKeys() []K {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Collect(maps.Keys(k.pinned))
}
