package resp

const (
	// maxShort is the longest word that scanShort takes.
	maxShort     = 9999
	shortestBulk = len("$0\r\n\r\n")
	crlf         = '\r' | '\n'<<8
)

// scanShort passes over up to n bulk strings at the start of input, and stores
// them in words unless that is nil. It stops before one that is incomplete,
// longer than longest or in any way unusual, and leaves errors to checkBulk.
//
// Nearly all words are short items. redcon reads each length with strconv, which
// takes twice as long on those, and made it the largest cost of a batch.
func scanShort(input []byte, n, longest int, words [][]byte) (size, scanned int) {
	for ; scanned < n; scanned++ {
		if longest >= maxTiny {
			if size, scanned = scanTiny(input, size, scanned, n, words); scanned == n {
				break
			}
		}
		if len(input)-size < shortestBulk {
			break
		}
		head := (*[shortestBulk]byte)(input[size:])
		length, start := int(head[1]-'0'), size+len("$0\r\n")
		if head[0] != '$' || length > 9 {
			break
		}
		if digit := head[2] - '0'; digit <= 9 && length != 0 {
			length, start = length*10+int(digit), start+1
			for ; length <= maxShort && start < len(input) && input[start-2]-'0' <= 9; start++ {
				length = length*10 + int(input[start-2]-'0')
			}
		}
		end := start + length
		if length > longest || end+2 > len(input) || string(input[start-2:start]) != "\r\n" || string(input[end:end+2]) != "\r\n" {
			break
		}
		if words != nil {
			words[scanned] = input[start:end]
		}
		size = end + 2
	}
	return size, scanned
}
