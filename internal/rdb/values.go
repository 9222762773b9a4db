package rdb

// The types of values. Valkey 9 gives those after typeStream3 meanings of its own.
const (
	typeString         = 0
	typeSet            = 2
	typeHash           = 4
	typeSortedSet      = 5
	typeModule         = 7
	typeIntSet         = 11
	typeSortedZiplist  = 12
	typeHashZiplist    = 13
	typeQuicklist      = 14
	typeStream         = 15
	typeHashListpack   = 16
	typeSortedListpack = 17
	typeQuicklist2     = 18
	typeStream2        = 19 // with counts of entries added and read
	typeSetListpack    = 20
	typeStream3        = 21 // with consumers' active times

	typeHashExpiring         = 24
	typeHashListpackExpiring = 25
	typeStream4              = 26 // with idempotent producers
	typeStream5              = 27 // with released entries
	typeArray                = 28

	typeValkeyHashExpiring = 22
)

// A module's value is fields, each after one of these.
const (
	fieldEnd = iota
	fieldSigned
	fieldUnsigned
	fieldFloat
	fieldDouble
	fieldString
)

const (
	timeBytes     = 8
	doubleBytes   = 8
	streamIDBytes = 16
)

// skipValue passes over a value that is not a module's, and returns its type as TYPE names it, or "" for an unknown one.
func (in *input) skipValue(kind byte, valkey bool) string {
	if valkey && kind > typeStream3 {
		if kind != typeValkeyHashExpiring {
			return ""
		}
		in.repeat(func() { in.skipStrings(2); in.take(timeBytes) })
		return "hash"
	}
	switch kind {
	case typeString:
		in.skipStrings(1)
		return "string"
	case typeQuicklist:
		in.repeat(func() { in.skipStrings(1) })
		return "list"
	case typeQuicklist2:
		in.repeat(func() { in.skipLengths(1); in.skipStrings(1) })
		return "list"
	case typeSet:
		in.repeat(func() { in.skipStrings(1) })
		return "set"
	case typeIntSet, typeSetListpack:
		in.skipStrings(1)
		return "set"
	case typeSortedSet:
		in.repeat(func() { in.skipStrings(1); in.take(doubleBytes) })
		return "zset"
	case typeSortedZiplist, typeSortedListpack:
		in.skipStrings(1)
		return "zset"
	case typeHash:
		in.repeat(func() { in.skipStrings(2) })
		return "hash"
	case typeHashZiplist, typeHashListpack:
		in.skipStrings(1)
		return "hash"
	case typeHashExpiring:
		in.take(timeBytes)
		in.repeat(func() { in.skipLengths(1); in.skipStrings(2) })
		return "hash"
	case typeHashListpackExpiring:
		in.take(timeBytes)
		in.skipStrings(1)
		return "hash"
	case typeStream, typeStream2, typeStream3, typeStream4, typeStream5:
		in.skipStream(kind)
		return "stream"
	case typeArray:
		in.skipArray()
		return "array"
	}
	return ""
}

func (in *input) skipStrings(n int) {
	for range n {
		in.string(nil)
	}
}

func (in *input) skipLengths(n int) {
	for range n {
		in.length()
	}
}

func (in *input) skipStream(kind byte) {
	in.repeat(func() { in.skipStrings(2) })
	in.skipLengths(3) // the number of entries, and the last ID
	if kind >= typeStream2 {
		in.skipLengths(5) // the first ID, the largest deleted, and the entries added
	}
	in.repeat(func() { in.skipConsumerGroup(kind) })
	if kind >= typeStream4 {
		in.skipLengths(2) // how long and how many IDs are kept of each producer
		in.repeat(func() {
			in.skipStrings(1)
			in.repeat(func() { in.skipStrings(1); in.skipLengths(2) })
		})
		in.skipLengths(2) // the IDs added, and the duplicates
	}
}

func (in *input) skipConsumerGroup(kind byte) {
	skipIDs := func() { in.repeat(func() { in.take(streamIDBytes) }) }
	in.skipStrings(1)
	in.skipLengths(2) // the last ID
	if kind >= typeStream2 {
		in.skipLengths(1) // the entries read
	}
	in.repeat(func() { in.take(streamIDBytes + timeBytes); in.skipLengths(1) }) // the pending entries
	in.repeat(func() {                                                          // the consumers
		in.skipStrings(1)
		if in.take(timeBytes); kind >= typeStream3 {
			in.take(timeBytes)
		}
		skipIDs()
	})
	if kind >= typeStream5 {
		skipIDs()
	}
}

func (in *input) skipArray() {
	const longString, integer, double, shortString = 0, 1, 2, 3
	elements := in.length()
	if hasCursor := in.length() != 0; hasCursor {
		in.skipLengths(1)
	}
	for ; elements > 0 && in.err == nil; elements-- {
		in.skipLengths(1) // its index
		switch in.length() {
		case longString, shortString:
			in.skipStrings(1)
		case integer, double:
			in.take(8)
		default:
			in.malformed()
		}
	}
}

// skipFields passes over what is left of something that a module wrote.
func (in *input) skipFields() {
	for {
		switch in.length() {
		case fieldEnd: // and any fault
			return
		case fieldSigned, fieldUnsigned:
			in.skipLengths(1)
		case fieldFloat:
			in.take(4)
		case fieldDouble:
			in.take(doubleBytes)
		case fieldString:
			in.skipStrings(1)
		default:
			in.malformed()
		}
	}
}

// skipKeyMetadata passes over what modules have attached to a key.
func (in *input) skipKeyMetadata() {
	const classBytes = 4
	in.repeat(func() { in.take(classBytes); in.skipFields() })
}
