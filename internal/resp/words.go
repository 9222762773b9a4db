package resp

import "fmt"

// MaxQuoted is how much of a client's text an error repeats.
const MaxQuoted = 128

// Is reports whether a client's word is, in any case, the lower-case ASCII word lower.
func Is(word []byte, lower string) bool {
	if len(word) != len(lower) {
		return false
	}
	for i, char := range word {
		if char-'A' <= 'Z'-'A' {
			char += 'a' - 'A'
		}
		if char != lower[i] {
			return false
		}
	}
	return true
}

// Clip returns as much of a client's text as an error repeats.
func Clip(text []byte) []byte { return text[:min(len(text), MaxQuoted)] }

// Errorf makes an error reply that is worded as a sentence, as many of Redis's are.
func Errorf(format string, details ...any) error {
	return Error("ERR " + fmt.Sprintf(format, details...))
}
