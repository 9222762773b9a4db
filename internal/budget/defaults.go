package budget

import "github.com/KimMachineGun/automemlimit/memlimit"

// overhead is what a process takes beside filters and clients: its code, its storage's buffers and some garbage.
const overhead = 48 << 20

// ProcessLimit returns the machine's memory or the container's, whichever is less, or 0 if neither is known.
func ProcessLimit() (bytes int64) {
	for _, provider := range []memlimit.Provider{memlimit.FromSystem, memlimit.FromCgroup} {
		if limit, err := provider(); err == nil && limit < unlimited && (bytes == 0 || int64(limit) < bytes) {
			bytes = int64(limit)
		}
	}
	return bytes
}

// Defaults divides a process's memory between its filters and its clients. If that is 0, for unknown, so are they.
func Defaults(process int64) (filters, clients int64) {
	if process == 0 {
		return 0, 0
	}
	filters = int64(0.7 * float64(process))
	return filters, max(min(process/5, process-filters-overhead), Minimum)
}
