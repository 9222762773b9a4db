package keyspace

import (
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // empty if unknown
	return strings.TrimSpace(string(id))
})

// readBoot names this run of the machine, and returns how long it has lasted by a clock that nobody can set.
func readBoot() (id string, uptime time.Duration) {
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) != nil {
		return "", 0
	}
	return bootID(), time.Duration(now.Nano())
}
