package layer

import "golang.org/x/sys/unix"

// askForHugePages spares most probes a page-table walk. A refusal only costs speed.
func askForHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }
