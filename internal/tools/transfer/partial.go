package transfer

import (
	"strconv"
	"strings"
	"sync"

	"github.com/bloomd-io/bloomd/internal/cluster/slot"
)

// partialPrefix starts the key of a filter that a copy is still writing, or follows that filter's name and a colon.
const partialPrefix = "bloomd-copy-partial:"

func isPartial(key string) bool {
	return strings.HasPrefix(key, partialPrefix) || strings.Contains(key, ":"+partialPrefix)
}

// suffixes has, for each slot, four letters or digits that hash to it.
var suffixes = sync.OnceValue(func() *[slot.Count]string {
	var table [slot.Count]string
	for n, left := int64(36*36*36), slot.Count; left > 0; n++ {
		suffix := strconv.FormatInt(n, 36)
		if entry := &table[slot.Of(suffix)]; *entry == "" {
			*entry = suffix
			left--
		}
	}
	return &table
})

// inSlotOf appends a suffix to name that puts it in key's slot. name must have no braces, other than those of key at its start.
//
// A hash tag would not work for a key such as a{}b, whose empty braces make the whole name count. But the slot is
// a CRC, which is linear: slot(name + suffix) is slot(name + four zero bytes) XOR slot(suffix).
func inSlotOf(key, name string) string {
	name += ":"
	return name + suffixes()[slot.Of(key)^slot.Of(name+"\x00\x00\x00\x00")]
}
