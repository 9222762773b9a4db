package layer

import (
	"bytes"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// All of this is advice. If the kernel refuses it, only speed or memory is lost.

const hugePageSettings = "/sys/kernel/mm/transparent_hugepage/"

// forbidHugePages holds even where transparent huge pages are set to "always".
func forbidHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) }

// allowHugePages has later faults take huge pages, and reports whether the system offers them.
// Beside arm64's pages of 16 and 64 KiB they have 32 and 512 MiB, which is too much for one write to wait for.
func allowHugePages(memory []byte) bool {
	return os.Getpagesize() == pageSize && unix.Madvise(memory, unix.MADV_HUGEPAGE) == nil && !hugePagesDisabled()
}

// hugePagesDisabled reads the system's setting, which MADV_COLLAPSE would override.
func hugePagesDisabled() bool {
	setting, err := os.ReadFile(hugePageSettings + "hugepages-2048kB/enabled")
	if err != nil || bytes.Contains(setting, []byte("[inherit]")) {
		setting, _ = os.ReadFile(hugePageSettings + "enabled")
	}
	return bytes.Contains(setting, []byte("[never]"))
}

// collapse moves an extent to a huge page. Before Linux 6.1, or if that fails, khugepaged does so in its own time.
func collapse(extent []byte) (busy bool) {
	return errors.Is(unix.Madvise(extent, unix.MADV_COLLAPSE), unix.EAGAIN)
}
