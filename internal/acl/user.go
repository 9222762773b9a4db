package acl

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"slices"
	"strings"
)

// DefaultName is the user of a connection that has not named another.
const DefaultName = "default"

// A digest stands for a password, so that a comparison's time shows neither its bytes nor its length.
type digest [sha256.Size]byte

func (d digest) String() string { return hex.EncodeToString(d[:]) }

// A User is one version of a user's rules. It never changes, so any goroutine may read it.
type User struct {
	name         string
	unrestricted bool      // every command, on every key
	allowed      []bool    // by the catalog's index
	matchers     []pattern // the patterns, cheapest first
	rights       string    // see Rights

	enabled   bool
	noPass    bool
	passwords []digest

	commandRules []string  // +@all or -@all, and then those that made allowed from it
	patterns     []pattern // in the order given
	allKeys      bool      // the rule ~* was given, after which Redis refuses more patterns
	channels     []string  // kept only to be written back: there are no channels to reach
}

// Name returns what the user logs in as.
func (u *User) Name() string { return u.name }

// Unrestricted reports whether the user may run every command on every key.
func (u *User) Unrestricted() bool { return u.unrestricted }

// Open reports whether anyone who knows the name can log in.
func (u *User) Open() bool { return u.enabled && u.noPass }

// MayRun takes a command's index in the catalog.
func (u *User) MayRun(command int) bool { return u.allowed[command] }

// MayAccess reports whether one of the user's patterns grants all that a command needs of a key.
func (u *User) MayAccess(key []byte, need Access) bool { return allows(u.matchers, key, need) }

// MayAccessAll is MayAccess for every key that there could be.
func (u *User) MayAccessAll(need Access) bool {
	return slices.ContainsFunc(u.patterns, func(p pattern) bool { return p.grants&need == need && p.literal == "" && p.rest == "*" })
}

// Sees reports whether the user may be shown a key's name.
func (u *User) Sees(key string) bool { return u.unrestricted || allows(u.matchers, key, AnyAccess) }

func (u *User) accepts(password digest) bool {
	matches := 0
	for _, known := range u.passwords {
		matches |= subtle.ConstantTimeCompare(known[:], password[:])
	}
	return u.enabled && (u.noPass || matches == 1)
}

// A Description is a user's rules, in the parts that ACL GETUSER has.
type Description struct {
	Flags, Hashes            []string
	Commands, Keys, Channels string
}

// Describe returns the rules as Redis writes them.
func (u *User) Describe() Description {
	d := Description{Flags: []string{"off"}, Commands: strings.Join(u.commandRules, " "), Channels: strings.Join(u.channels, " ")}
	if u.enabled {
		d.Flags[0] = "on"
	}
	if u.noPass {
		d.Flags = append(d.Flags, "nopass")
	}
	d.Flags = append(d.Flags, "sanitize-payload") // RESTORE checks every payload
	for _, password := range u.passwords {
		d.Hashes = append(d.Hashes, password.String())
	}
	var keys []string
	for _, p := range u.patterns {
		keys = append(keys, p.String())
	}
	d.Keys = strings.Join(keys, " ")
	return d
}

// String returns the user's line in ACL LIST and in the file.
func (u *User) String() string {
	d := u.Describe()
	words := append([]string{"user", u.name}, d.Flags...)
	for _, hash := range d.Hashes {
		words = append(words, "#"+hash)
	}
	words = append(words, d.Keys)
	if d.Channels != everyChannel {
		words = append(words, "resetchannels")
	}
	words = append(words, d.Channels, d.Commands)
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
}

// Rights returns the name and the rules for keys and commands, without passwords, for [Catalog.ParseRights] on another node.
func (u *User) Rights() string { return u.rights }

// ParseRights returns a user that has the rights and cannot log in.
func (c Catalog) ParseRights(rights string) (*User, error) {
	name, rules, _ := strings.Cut(rights, " ")
	return c.newUser(name, strings.Fields(rules))
}
