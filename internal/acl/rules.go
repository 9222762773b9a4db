package acl

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// MaxPassword is the longest argument that a client may send before it has logged in.
	MaxPassword = 16 << 10
	maxName     = 1024
	maxPattern  = 4096
	// maxListed bounds a user's key patterns, which a request may be compared with one by one, and its channels and passwords.
	maxListed = 1024

	everyChannel = "&*"
)

// A refusal says why a name or a rule is refused. Those that Redis has too are in its words.
type refusal string

func (r refusal) Error() string { return string(r) }

const (
	errSyntax           refusal = "Syntax error"
	errUnknown          refusal = "Unknown command or category name in ACL"
	errHash             refusal = "The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters"
	errNoPassword       refusal = "The password you are trying to remove from the user does not exist"
	errAfterAllKeys     refusal = "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not have any effect. Try 'resetkeys' to start with an empty list of patterns"
	errAfterAllChannels refusal = "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does not have any effect. Try 'resetchannels' to start with an empty list of channels"
	errName             refusal = "Usernames can't contain spaces or null characters"

	errSelector  refusal = "Selectors are not supported: make a user for each set of commands and keys"
	errFirstArg  refusal = "A command cannot be allowed for one first argument: allow all of it, or none"
	errDatabases refusal = "A user cannot be kept to some databases: give it key patterns"
	errSanitize  refusal = "Payloads are always checked: leave this rule out"
	errInvisible refusal = "A pattern must be UTF-8 text with no invisible characters: write ? for each such byte"
)

// A RuleError names the rule at which a list of rules was refused.
type RuleError struct {
	Index int
	Rule  string
	Err   error
}

func (e RuleError) Error() string { return fmt.Sprintf("modifier '%.128s': %v", e.Rule, e.Err) }

// invisible reports whether a reader of a rule could overlook a character, or take it for a space.
func invisible(char rune) bool {
	return unicode.IsSpace(char) || unicode.In(char, unicode.Cc, unicode.Cf) || char == utf8.RuneError
}

func (c Catalog) newUser(name string, rules []string) (*User, error) {
	switch {
	case strings.ContainsAny(name, " \t\r\n\x00"):
		return nil, errName
	case name == "" || len(name) > maxName || strings.ContainsFunc(name, invisible):
		return nil, fmt.Errorf("a user's name must be 1 to %d bytes of UTF-8 text, with no invisible characters", maxName)
	}
	return c.edit(c.blank(name), rules)
}

// blank returns a user that is off and may do nothing.
func (c Catalog) blank(name string) *User {
	return &User{name: name, allowed: make([]bool, len(c)), commandRules: []string{"-@all"}, rights: name}
}

// edit returns a copy of a user with rules applied in order.
func (c Catalog) edit(base *User, rules []string) (*User, error) {
	u := *base
	u.allowed, u.patterns, u.passwords = slices.Clone(u.allowed), slices.Clone(u.patterns), slices.Clone(u.passwords)
	u.commandRules, u.channels = slices.Clone(u.commandRules), slices.Clone(u.channels)
	for i, rule := range rules {
		err := u.apply(c, rule)
		if err == nil && max(len(u.patterns), len(u.channels), len(u.passwords)) > maxListed {
			err = fmt.Errorf("a user may have at most %d key patterns, and as many channels and passwords", maxListed)
		}
		if err != nil {
			return nil, RuleError{i, rule, err}
		}
	}
	d := u.Describe()
	u.matchers = cheapestFirst(u.patterns)
	u.rights = u.name + " " + d.Commands + " " + d.Keys
	u.unrestricted = u.MayAccessAll(FullAccess) && !slices.Contains(u.allowed, false)
	return &u, nil
}

func (u *User) apply(c Catalog, rule string) error {
	if rule == "" {
		return nil
	}
	switch rule[0] {
	case '>', '<', '#', '!':
		return u.applyPassword(rule)
	case '+', '-':
		return u.applyCommands(c, strings.ToLower(rule))
	case '~', '%':
		return u.applyKeys(rule)
	case '&':
		return u.applyChannel(rule)
	case '(':
		return errSelector
	}
	switch word := strings.ToLower(rule); word {
	case "on", "off":
		u.enabled = word == "on"
	case "nopass", "resetpass":
		u.noPass, u.passwords = word == "nopass", nil
	case "allkeys":
		return u.applyKeys("~*")
	case "resetkeys":
		u.allKeys, u.patterns = false, nil
	case "allchannels":
		return u.applyChannel(everyChannel)
	case "resetchannels":
		u.channels = nil
	case "allcommands":
		return u.applyCommands(c, "+@all")
	case "nocommands":
		return u.applyCommands(c, "-@all")
	case "reset":
		*u = *c.blank(u.name)
	case "sanitize-payload", "clearselectors", "alldbs": // true of every user
	case "skip-sanitize-payload":
		return errSanitize
	default:
		if word == "resetdbs" || strings.HasPrefix(word, "db=") {
			return errDatabases
		}
		return errSyntax
	}
	return nil
}

func (u *User) applyPassword(rule string) error {
	var password digest
	switch text := rule[1:]; {
	case rule[0] == '#' || rule[0] == '!':
		if len(text) != hex.EncodedLen(len(password)) {
			return errHash
		} else if _, err := hex.Decode(password[:], []byte(text)); err != nil || password.String() != text {
			return errHash
		}
	case len(text) > MaxPassword:
		return fmt.Errorf("a password may have at most %d bytes", MaxPassword)
	default:
		password = sha256.Sum256([]byte(text))
	}
	switch i := slices.Index(u.passwords, password); {
	case rule[0] == '>' || rule[0] == '#':
		if u.noPass = false; i < 0 {
			u.passwords = append(u.passwords, password)
		}
	case i < 0:
		return errNoPassword
	default:
		u.passwords = slices.Delete(u.passwords, i, i+1)
	}
	return nil
}

// applyCommands takes +command, +command|subcommand or +@category in lower case, or the same with a minus.
func (u *User) applyCommands(c Catalog, rule string) error {
	allow, target := rule[0] == '+', rule[1:]
	selects := func(command Command) bool { return covers(target, command.Name) }
	parent, _, _ := strings.Cut(target, "|")
	switch name, isCategory := strings.CutPrefix(target, "@"); {
	case target == "@all":
		u.allowed, u.commandRules = slices.Repeat([]bool{allow}, len(c)), []string{rule}
		return nil
	case isCategory:
		category, known := ParseCategory(name)
		if !known {
			return errUnknown
		}
		selects = func(command Command) bool { return command.Categories&category != 0 }
	case c.has(target):
	case allow && c.has(parent) && !slices.ContainsFunc(c, func(command Command) bool { return strings.HasPrefix(command.Name, parent+"|") }):
		return errFirstArg
	default:
		return errUnknown
	}
	for i, command := range c {
		if selects(command) {
			u.allowed[i] = allow
		}
	}
	u.commandRules = append(slices.DeleteFunc(u.commandRules, func(earlier string) bool { return covers(target, earlier[1:]) }), rule)
	return nil
}

// applyKeys takes ~pattern, or that after %R, %W or %RW.
func (u *User) applyKeys(rule string) error {
	if rule == "~*" {
		u.allKeys, u.patterns = true, []pattern{newPattern("*", FullAccess)}
		return nil
	} else if u.allKeys {
		return errAfterAllKeys
	}
	letters, text, found := strings.Cut(rule, "~")
	grants := FullAccess
	if letters != "" {
		grants = AnyAccess
		for _, letter := range strings.ToUpper(letters[1:]) {
			switch letter {
			case 'R':
				grants |= ReadAccess
			case 'W':
				grants |= WriteAccess
			default:
				return errSyntax
			}
		}
	}
	if !found || grants == AnyAccess {
		return errSyntax
	} else if err := checkPattern(text); err != nil {
		return err
	}
	added := newPattern(text, grants)
	if i := slices.IndexFunc(u.patterns, func(p pattern) bool { return p.literal == added.literal && p.rest == added.rest }); i >= 0 {
		u.patterns[i].grants |= grants
	} else {
		u.patterns = append(u.patterns, added)
	}
	// %R~* and %W~* add up to ~*, which cannot be read back with other patterns after it.
	if u.MayAccessAll(FullAccess) {
		u.patterns = []pattern{newPattern("*", FullAccess)}
	}
	return nil
}

func (u *User) applyChannel(rule string) error {
	switch err := checkPattern(rule[1:]); {
	case rule == everyChannel:
		u.channels = []string{rule}
	case slices.Contains(u.channels, everyChannel):
		return errAfterAllChannels
	case err != nil:
		return err
	case !slices.Contains(u.channels, rule):
		u.channels = append(u.channels, rule)
	}
	return nil
}

// checkPattern keeps out what the file could not hold.
func checkPattern(text string) error {
	switch {
	case strings.ContainsAny(text, " \t\r\n\x00"):
		return errSyntax
	case strings.ContainsFunc(text, invisible):
		return errInvisible
	case len(text) > maxPattern:
		return fmt.Errorf("a pattern may have at most %d bytes", maxPattern)
	}
	return nil
}
