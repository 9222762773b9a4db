// Package glob matches keys against Redis's patterns. These work on bytes and
// have no separators or braces, so the globs made for paths answer differently.
package glob

// Match reports whether text matches pattern, in which * stands for any bytes,
// ? for one byte, [a-z] and [^a-z] for one byte in or out of a set, and \ makes
// the next byte literal. It takes at most len(pattern) × len(text) steps.
func Match[Text string | []byte](pattern string, text Text) bool {
	// On a mismatch only the latest star needs to take one more byte.
	var afterStar string
	var unclaimed Text
	starred := false
	for {
		if pattern != "" && pattern[0] == '*' {
			if pattern = pattern[1:]; pattern == "" {
				return true
			}
			afterStar, unclaimed, starred = pattern, text, true
			continue
		}
		if len(text) == 0 {
			return pattern == ""
		}
		if rest, ok := matchByte(pattern, text[0]); ok {
			pattern, text = rest, text[1:]
		} else if starred {
			unclaimed = unclaimed[1:]
			pattern, text = afterStar, unclaimed
		} else {
			return false
		}
	}
}

// matchByte matches the pattern's first element, and returns what follows it.
func matchByte(pattern string, char byte) (rest string, ok bool) {
	switch {
	case pattern == "":
		return "", false
	case pattern[0] == '?':
		return pattern[1:], true
	case pattern[0] == '[':
		return matchSet(pattern[1:], char)
	case pattern[0] == '\\' && len(pattern) > 1:
		return pattern[2:], pattern[1] == char
	}
	return pattern[1:], pattern[0] == char
}

// matchSet starts after the opening bracket. As in Redis, the pattern's end closes a set too.
func matchSet(set string, char byte) (rest string, ok bool) {
	negated := set != "" && set[0] == '^'
	if negated {
		set = set[1:]
	}
	for set != "" && set[0] != ']' {
		low, high, size := set[0], set[0], 1
		if set[0] == '\\' && len(set) > 1 {
			low, high, size = set[1], set[1], 2
		} else if len(set) > 2 && set[1] == '-' {
			low, high, size = min(set[0], set[2]), max(set[0], set[2]), 3
		}
		ok = ok || low <= char && char <= high
		set = set[size:]
	}
	return set[min(1, len(set)):], ok != negated
}
