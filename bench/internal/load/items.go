package load

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/redcon"
)

// A Kind says what items look like.
type Kind int

// The kinds up to Bytes1000 are dashes that end in the item's id, so they never run out.
// The others are lists of text, of which a filter holds [Kind.Held].
const (
	Varied Kind = iota // 7 to 26 bytes, at random
	Bytes4
	Bytes16
	Bytes100
	Bytes1000
	IDs
	Emails
	UUIDs
	URLs
	Words
)

// FirstAbsent is the lowest id that lookups use for a miss.
const FirstAbsent = 1 << 31

const (
	// Lists are too long for a processor to learn their lengths by heart.
	stampedItems, madeUpItems, dictionaryItems = 1 << 18, 1 << 21, 1 << 18

	dictionary = "/usr/share/dict/words"
)

// Held returns how many items of a list may be added. As many again are for misses.
func (k Kind) Held() uint32 {
	if k == Words {
		return dictionaryItems / 2
	}
	return madeUpItems / 2
}

// Prepare reports whether the kind's items can be had. Call it before any other use of [Words].
func (k Kind) Prepare() error {
	_, err := lists[k]()
	return err
}

// Item returns the item with an id.
func (k Kind) Item(id uint32) string { return string(k.AppendItem(nil, id)) }

// AppendItem appends the item with an id.
func (k Kind) AppendItem(buffer []byte, id uint32) []byte {
	l := k.list()
	buffer = slices.Grow(buffer, l.width)
	bulk := buffer[len(buffer):cap(buffer)]
	bulk = bulk[:l.put(bulk, id)]
	return append(buffer, bulk[slices.Index(bulk, '\n')+1:len(bulk)-len("\r\n")]...)
}

func (k Kind) list() *list {
	l, _ := lists[k]() // Prepare has reported the error
	return l
}

// A list is items as bulk strings. Those at even places are for the ids below FirstAbsent.
type list struct {
	bulks   []byte
	starts  []uint32 // one more than the items, which are a power of two
	width   int      // of the longest
	stamped bool     // an item's last four bytes are its id
}

// put writes an item as a bulk string, and returns its size. It overwrites l.width bytes,
// since a copy of varying length would be mispredicted and hold the load back.
func (l *list) put(to []byte, id uint32) int {
	place := bits.RotateLeft32(id, 1) & uint32(len(l.starts)-2)
	start, size := l.starts[place], int(l.starts[place+1]-l.starts[place])
	copy(to[:l.width], l.bulks[start:])
	if l.stamped {
		binary.LittleEndian.PutUint32(to[size-len("1234\r\n"):], id)
	}
	return size
}

var lists = [...]func() (*list, error){
	Varied:    stamped(stampedItems, 7, 26),
	Bytes4:    stamped(1, 4, 4),
	Bytes16:   stamped(1, 16, 16),
	Bytes100:  stamped(1, 100, 100),
	Bytes1000: stamped(1, 1000, 1000),
	IDs:       madeUp(numericID),
	Emails:    madeUp(email),
	UUIDs:     madeUp(uuid),
	URLs:      madeUp(url),
	Words:     sync.OnceValues(readWords),
}

// newList makes the same list in every run, since the peer's filters are kept between runs.
func newList(n int, item func(random *rand.Rand, place int) string) *list {
	l, random := &list{starts: []uint32{0}}, rand.New(rand.NewPCG(1, 2))
	for place := range n {
		start := len(l.bulks)
		l.bulks = redcon.AppendBulkString(l.bulks, item(random, place))
		l.starts, l.width = append(l.starts, uint32(len(l.bulks))), max(l.width, len(l.bulks)-start)
	}
	return l
}

func stamped(n, shortest, longest int) func() (*list, error) {
	return sync.OnceValues(func() (*list, error) {
		l := newList(n, func(random *rand.Rand, _ int) string {
			return strings.Repeat("-", shortest+random.IntN(longest-shortest+1))
		})
		l.stamped = true
		return l, nil
	})
}

func madeUp(item func(*rand.Rand, int) string) func() (*list, error) {
	return sync.OnceValues(func() (*list, error) { return newList(madeUpItems, item), nil })
}

// numericID has 7 to 10 digits. Its place is its remainder, so no two are equal.
func numericID(random *rand.Rand, place int) string {
	return fmt.Sprint(place + madeUpItems*(1+random.IntN(2<<random.IntN(12))))
}

func email(random *rand.Rand, place int) string {
	hosts := []string{"example.com", "example.org", "mail.example.net", "students.university.example"}
	return fmt.Sprintf("%s.%s%d@%s", letters(random, 1, 8), letters(random, 3, 10), place, hosts[random.IntN(len(hosts))])
}

func uuid(random *rand.Rand, _ int) string {
	return fmt.Sprintf("%08x-%04x-4%03x-8%03x-%012x", random.Uint32(), random.IntN(1<<16), random.IntN(1<<12), random.IntN(1<<12), random.Int64N(1<<48))
}

func url(random *rand.Rand, place int) string {
	text := "https://" + letters(random, 3, 14) + ".example.com"
	for range 1 + random.IntN(6) {
		text += "/" + letters(random, 2, 16)
	}
	return fmt.Sprintf("%s?id=%d", text, place)
}

func letters(random *rand.Rand, least, most int) string {
	word := make([]byte, least+random.IntN(most-least+1))
	for i := range word {
		word[i] = 'a' + byte(random.IntN(26))
	}
	return string(word)
}

func readWords() (*list, error) {
	text, err := os.ReadFile(dictionary)
	words := slices.Compact(slices.Sorted(strings.FieldsSeq(string(text))))
	if len(words) < dictionaryItems {
		if err == nil {
			err = fmt.Errorf("%s has only %d", dictionary, len(words))
		}
		return nil, fmt.Errorf("this row needs %d words, as Debian's wamerican-huge has: %w", dictionaryItems, err)
	}
	return newList(dictionaryItems, func(random *rand.Rand, place int) string {
		pick := place + random.IntN(len(words)-place)
		words[place], words[pick] = words[pick], words[place]
		return words[place]
	}), nil
}
