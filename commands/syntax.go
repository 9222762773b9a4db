package commands

import (
	"slices"
	"strings"
)

// An argument is a part of a command's syntax, as COMMAND DOCS describes it.
type argument struct {
	name, kind string
	token      string // a fixed word that comes first
	parts      []argument

	optional, multiple, repeatsToken bool
}

// argumentKinds lists the arguments that are not strings.
var argumentKinds = map[string][]string{
	"key":       {"key", "newkey", "destination", "source"},
	"integer":   {"capacity", "expansion", "iterator", "cursor", "count", "index", "id", "protover", "seconds", "milliseconds", "ttl", "numreplicas", "timeout", "frequency"},
	"double":    {"error_rate"},
	"pattern":   {"pattern"},
	"unix-time": {"unix-time-seconds", "unix-time-milliseconds"},
}

// parseSyntax reads the notation of the reference: fixed words in capitals,
// A|B for a choice, [x] for an option, and x [x ...] for a repetition.
func parseSyntax(syntax string) []argument {
	arguments, _ := parseSequence(strings.Fields(strings.NewReplacer("[", " [ ", "]", " ] ").Replace(syntax)))
	return arguments
}

// parseSequence reads up to a closing bracket or the end.
func parseSequence(words []string) (arguments []argument, rest []string) {
	for len(words) > 0 && words[0] != "]" {
		word := words[0]
		words = words[1:]
		switch {
		case word == "[":
			var inner []argument
			inner, words = parseSequence(words)
			arguments, words = appendBracket(arguments, inner), words[1:]
		case strings.Contains(word, "|"):
			choice := argument{name: "choice", kind: "oneof"}
			for token := range strings.SplitSeq(word, "|") {
				choice.parts = append(choice.parts, fixedWord(token))
			}
			arguments = append(arguments, choice)
		case word == strings.ToLower(word):
			arguments = append(arguments, value(word))
		case len(words) > 0 && words[0] != strings.ToUpper(words[0]):
			labelled := value(words[0])
			labelled.token, words = word, words[1:]
			arguments = append(arguments, labelled)
		default:
			arguments = append(arguments, fixedWord(word))
		}
	}
	return arguments, words
}

func appendBracket(arguments, inner []argument) []argument {
	repeated := len(inner) - 1
	if inner[repeated].name != "..." {
		option := block(inner)
		option.optional = true
		return append(arguments, option)
	}
	first := len(arguments) - repeated
	repetition := block(slices.Clone(arguments[first:]))
	repetition.multiple, repetition.repeatsToken = true, inner[0].token != ""
	return append(arguments[:first], repetition)
}

func block(parts []argument) argument {
	if len(parts) == 1 {
		return parts[0]
	}
	return argument{name: parts[0].name, kind: "block", parts: parts}
}

func fixedWord(token string) argument {
	return argument{name: strings.ToLower(token), kind: "pure-token", token: token}
}

func value(name string) argument {
	for kind, names := range argumentKinds {
		if slices.Contains(names, name) {
			return argument{name: name, kind: kind}
		}
	}
	return argument{name: name, kind: "string"}
}
