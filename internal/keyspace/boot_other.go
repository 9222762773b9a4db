//go:build !linux

package keyspace

import "time"

func readBoot() (id string, uptime time.Duration) { return "", 0 }
