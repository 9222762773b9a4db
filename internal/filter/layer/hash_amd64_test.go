//go:build !purego

package layer

import "testing"

func TestRunsAreHashedAlikeWithoutAVX512(t *testing.T) {
	defer func(was bool) { useAVX512 = was }(useAVX512)
	useAVX512 = false
	TestRunsOfMixedLengthsGiveTheLibrarysSums(t)
}
