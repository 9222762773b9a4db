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

// readBoot returns the kernel's boot id, and the time since that boot by a clock that cannot be set.
func readBoot() (id string, uptime time.Duration) {
	var now unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) != nil {
		return "", 0
	}
	return bootID(), time.Duration(now.Nano())
}
