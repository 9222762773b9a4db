//go:build !linux

package mirror

import "time"

func bootClock() func() time.Duration { return nil }
