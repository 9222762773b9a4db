package filter

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/bloomd-io/bloomd/guard/internal/task"
	"github.com/bloomd-io/bloomd/internal/lease"
	"github.com/bloomd-io/bloomd/mirror"
)

// mirrorCheck is how often the mirror's state is looked at. A failure that may pass is logged after mirrorPatience of those in a row.
const mirrorCheck, mirrorPatience = time.Second, 30

// StartMirror lets lookups use a copy of the live filter, until the tasks end. It must come before the first lookup.
func (r *Remote) StartMirror() error {
	m, err := mirror.Options{}.Start(r.client, r.live)
	if err != nil {
		return err
	}
	r.timeout += lease.Standard.Hold // which a write waits when another guard has died
	// Only bloomd grants leases.
	r.mirror, r.mirrorSeal = m, newSeal(identity{run: bloomd}, r.config.KeyType)
	warning, lapsed := rate.Sometimes{Interval: time.Hour}, 0
	r.tasks.Go(func() {
		defer m.Close()
		task.Repeat(r.tasks.Context(), mirrorCheck, func() {
			err := m.Stats().Err
			if lapsed++; err == nil || errors.Is(err, mirror.ErrNoFilter) || redis.HasErrorPrefix(err, "unknown command") {
				lapsed = 0
			} else if lapsed >= mirrorPatience || errors.Is(err, mirror.ErrTooLarge) || redis.IsPermissionError(err) {
				warning.Do(func() { r.logger.Warn("the filter has no mirror, so each lookup asks its server", "error", err) })
			}
		})
	})
	return nil
}

// lookUpIn is lookUp in one copy, which has to show the seal as the server does.
func (r *Remote) lookUpIn(ctx context.Context, view mirror.View, keys []string) ([]bool, error) {
	lacks := func(marker string) bool { return !view.ContainsString(marker) }
	if slices.ContainsFunc(r.mirrorSeal.own, lacks) || !slices.ContainsFunc(distrustMarkers, lacks) {
		return nil, ErrUntrusted
	}
	// A copy does not show its version. But a filter that is replaced is copied anew, so the server is asked once for each copy.
	if r.checkedCopy.Load() != view.Copy() {
		found, err := r.lookups.ask(ctx, keys)
		if err == nil {
			r.checkedCopy.Store(view.Copy())
		}
		return found, err
	}
	found := make([]bool, len(keys))
	for i, key := range keys {
		found[i] = view.ContainsString(key)
	}
	return found, nil
}
