package commands

import (
	"errors"
	"math"
	"regexp"
	"strings"

	"github.com/docker/go-units"
)

// sizeSyntax is narrower than what go-units reads, which includes Go's 1_0 and 0x1p4.
var sizeSyntax = regexp.MustCompile(`(?i)^([0-9.]+(?:e\+?[0-9]+)?) ?(?:([kmgtp])i?)?b?$`)

// ParseSize reads a number of bytes such as 256mb, 4gb or 512Mi. Every unit is a power of 1,024.
func ParseSize(text string) (int64, error) {
	if parts := sizeSyntax.FindStringSubmatch(strings.TrimSpace(text)); parts != nil {
		size, err := units.RAMInBytes(parts[1] + parts[2])
		// go-units turns an overflow into the least or the greatest int64, and 0.5 into 0, which would mean no limit.
		if err == nil && size >= 0 && size < math.MaxInt64 && (size > 0 || !strings.ContainsAny(text, "123456789")) {
			return size, nil
		}
	}
	return 0, errors.New("expected a size such as 256mb, 4gb or 512Mi")
}
