package acl

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/bloomd-io/bloomd/internal/atomicfile"
)

const (
	maxFile  = 64 << 20
	maxUsers = 100_000
)

var errTooManyUsers = fmt.Errorf("there may be at most %d users", maxUsers)

// readFile takes UTF-8, or UTF-16 with a byte-order mark.
func readFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("reading the users: %w", err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFile+1))
	if err != nil {
		return "", fmt.Errorf("reading the users: %w", err)
	} else if len(content) > maxFile {
		return "", fmt.Errorf("%s is larger than %d MiB", path, maxFile>>20)
	}
	return string(content), nil
}

func writeFile(path, text string) error {
	file, err := atomicfile.Create(path, ".bloomd-users-*.partial")
	if err != nil {
		return err
	}
	defer file.Discard()
	if _, err := file.WriteString(text); err != nil {
		return err
	}
	return file.Publish(true)
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// parseFile returns a file's users by name. Its errors go to the log, so they never quote what may be a password.
func (c Catalog) parseFile(path, text string) (map[string]*User, error) {
	users, number := map[string]*User{}, 0
	for line := range strings.Lines(lineEnds.Replace(text)) {
		number++
		if line = strings.TrimFunc(line, invisibleAtEdge); line == "" || line[0] == '#' {
			continue
		}
		user, err := c.parseLine(line)
		switch {
		case err != nil:
		case users[user.name] != nil:
			err = fmt.Errorf("the user %s has a line already: put all of its rules on one", user.name)
		case len(users) == maxUsers:
			err = errTooManyUsers
		}
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, number, err)
		}
		users[user.name] = user
	}
	return users, nil
}

// invisibleAtEdge is what editors and copying leave around a line.
func invisibleAtEdge(char rune) bool { return invisible(char) && char != 0 && char != utf8.RuneError }

func (c Catalog) parseLine(line string) (*User, error) {
	words := strings.FieldsFunc(line, func(char rune) bool { return char == ' ' || char == '\t' })
	for i, word := range words {
		if at := strings.IndexFunc(word, invisible); at >= 0 {
			char, _ := utf8.DecodeRuneInString(word[at:])
			if char == 0 || char == utf8.RuneError {
				return nil, errors.New("the line is neither UTF-8 nor UTF-16 with a byte-order mark: save the file as UTF-8")
			}
			return nil, fmt.Errorf("word %d has the invisible character %U: remove it, or put a plain space in its place", i+1, char)
		}
	}
	if len(words) < 2 || words[0] != "user" {
		return nil, errors.New(`a line must start with "user" and a name, or with # for a comment`)
	}
	user, err := c.newUser(words[1], words[2:])
	refused, isRule := errors.AsType[RuleError](err)
	if !isRule {
		return user, err
	}
	switch rule, place := refused.Rule, refused.Index+3; {
	case rule == "#":
		return nil, fmt.Errorf("word %d: a comment needs a line of its own", place)
	case strings.ContainsRune("+-~%&(", rune(rule[0])):
		return nil, fmt.Errorf("'%.128s': %w", rule, refused.Err)
	case errors.Is(refused.Err, errSyntax):
		return nil, fmt.Errorf("word %d is no rule: rules take no quotes, and a password starts with > and has no spaces", place)
	default:
		return nil, fmt.Errorf("word %d: %w", place, refused.Err)
	}
}
