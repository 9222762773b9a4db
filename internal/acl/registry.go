package acl

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// The errors of a Registry.
var (
	ErrNoFile = errors.New("this server has no file of users: start it with --aclfile")
	// ErrDefault is in Redis's words.
	ErrDefault error = refusal("The 'default' user cannot be removed")
)

// An Account is what a connection holds of its user. It follows every change of the rules.
type Account struct {
	user    atomic.Pointer[User]
	deleted atomic.Bool
}

// NewAccount returns an account that belongs to no registry, and so never changes.
func NewAccount(user *User) *Account {
	a := new(Account)
	a.user.Store(user)
	return a
}

// User returns the present rules. A deleted account has no rights, even if its name is given out again.
func (a *Account) User() *User { return a.user.Load() }

// Deleted reports whether the account's connections are to be closed.
func (a *Account) Deleted() bool { return a.deleted.Load() }

// Options describe a server's users.
type Options struct {
	Catalog Catalog
	// File holds the users. If it is empty, or has no line for the default user, that one may do everything.
	File string
	// Password, unless empty, is one of the default user's, beside any in File.
	Password string
	// Check, unless nil, is asked about every new version of a user, and refuses the whole change with an error.
	Check func(*User) error
}

// A Registry holds a server's users. Each change takes effect whole or not at all.
type Registry struct {
	options Options
	initial *Account // the default user's, which is never deleted

	changing sync.Mutex // held for the whole of a change, which may wait for the disk; taken before mu
	password string     // guarded by changing
	fileSum  digest     // of the text last loaded or saved; guarded by changing
	// What that text had, which one that was cut short may lack. Guarded by changing.
	hadUsers, hadDefault bool

	mu       sync.RWMutex
	accounts map[string]*Account // changed under both locks, and read under either
}

// Open loads the users.
func Open(options Options) (*Registry, error) {
	r := &Registry{options: options, initial: new(Account)}
	r.accounts = map[string]*Account{DefaultName: r.initial}
	text, err := r.read()
	if err == nil {
		err = r.load(text, options.Password)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Catalog returns the commands that the rules speak of.
func (r *Registry) Catalog() Catalog { return r.options.Catalog }

// Default returns the account that a new connection has.
func (r *Registry) Default() *Account { return r.initial }

// Find returns nil if there is no such user.
func (r *Registry) Find(name string) *Account {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.accounts[name]
}

// LogIn returns nil unless the user exists, is on, and has the password or needs none.
func (r *Registry) LogIn(name, password []byte) *Account {
	given := sha256.Sum256(password) // first, so that the time does not show whether the user exists
	if account := r.Find(string(name)); account != nil && account.User().accepts(given) {
		return account
	}
	return nil
}

// List returns the users, by name.
func (r *Registry) List() []*User {
	r.mu.RLock()
	users := make([]*User, 0, len(r.accounts))
	for _, account := range r.accounts {
		users = append(users, account.User())
	}
	r.mu.RUnlock()
	slices.SortFunc(users, func(a, b *User) int { return strings.Compare(a.name, b.name) })
	return users
}

// Set applies rules to a user, which it first makes if need be.
func (r *Registry) Set(name string, rules []string) (err error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	var user *User
	if account := r.accounts[name]; account != nil {
		user, err = r.Catalog().edit(account.User(), rules)
	} else if len(r.accounts) >= maxUsers {
		return errTooManyUsers
	} else {
		user, err = r.Catalog().newUser(name, rules)
	}
	if err != nil {
		return err
	}
	return r.change([]*User{user}, nil)
}

// Delete removes users, and returns how many there were.
func (r *Registry) Delete(names []string) (int, error) {
	if slices.Contains(names, DefaultName) {
		return 0, ErrDefault
	}
	r.changing.Lock()
	defer r.changing.Unlock()
	before := len(r.accounts)
	err := r.change(nil, names)
	return before - len(r.accounts), err
}

// change needs changing held.
func (r *Registry) change(users []*User, deleted []string) error {
	for i := 0; i < len(users) && r.options.Check != nil; i++ {
		if err := r.options.Check(users[i]); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, user := range users {
		if r.accounts[user.name] == nil {
			r.accounts[user.name] = new(Account)
		}
		r.accounts[user.name].user.Store(user)
	}
	for _, name := range deleted {
		if account := r.accounts[name]; account != nil {
			account.deleted.Store(true)
			account.user.Store(r.Catalog().blank(name))
			delete(r.accounts, name)
		}
	}
	return nil
}

// Load replaces all users by the file's.
func (r *Registry) Load() error {
	if r.options.File == "" {
		return ErrNoFile
	}
	r.changing.Lock()
	defer r.changing.Unlock()
	text, err := r.read()
	if err != nil {
		return err
	}
	return r.load(text, r.password)
}

// Reload takes a new [Options.Password], and loads the file if its text has changed. So a signal that was
// meant for a certificate does not undo what ACL SETUSER and ACL DELUSER have done.
func (r *Registry) Reload(password string) (loaded bool, _ error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	text, err := r.read()
	switch {
	case err != nil:
		return false, err
	case password == "" && r.password != "":
		return false, errors.New("removing the password takes a restart")
	case sha256.Sum256([]byte(text)) != r.fileSum:
		return true, r.load(text, password)
	case password == r.password:
		return false, nil
	}
	user, err := r.withPassword(r.withoutPassword(r.initial.User()), password)
	if err == nil {
		err = r.change([]*User{user}, nil)
	}
	if err == nil {
		r.password = password
	}
	return false, err
}

func (r *Registry) read() (string, error) {
	if r.options.File == "" {
		return "", nil
	}
	return readFile(r.options.File)
}

// load needs changing held.
func (r *Registry) load(text, password string) error {
	users, err := r.Catalog().parseFile(r.options.File, text)
	hasUsers, hasDefault := len(users) > 0, users[DefaultName] != nil
	switch {
	case err != nil:
	case r.hadUsers && !hasUsers:
		err = fmt.Errorf("%s names no user any more: to remove them all, leave a line for the default user", r.options.File)
	case r.hadDefault && !hasDefault && password == "":
		err = fmt.Errorf("%s has lost its line for the default user, who would then need no password: put one back", r.options.File)
	case !hasDefault:
		users[DefaultName], err = r.Catalog().newUser(DefaultName, []string{"on", "nopass", "~*", everyChannel, "+@all"})
	}
	if err == nil {
		users[DefaultName], err = r.withPassword(users[DefaultName], password)
	}
	if err != nil {
		return err
	}
	gone := slices.DeleteFunc(slices.Collect(maps.Keys(r.accounts)), func(name string) bool { return users[name] != nil })
	if err := r.change(slices.Collect(maps.Values(users)), gone); err != nil {
		return err
	}
	r.password, r.fileSum, r.hadUsers, r.hadDefault = password, sha256.Sum256([]byte(text)), hasUsers, hasDefault
	return nil
}

func (r *Registry) withPassword(user *User, password string) (*User, error) {
	if password == "" {
		return user, nil
	}
	user, err := r.Catalog().edit(user, []string{">" + password})
	if refused, ok := errors.AsType[RuleError](err); ok {
		return nil, refused.Err // which does not quote the password
	}
	return user, err
}

// withoutPassword returns the default user without [Options.Password]. It needs changing held.
func (r *Registry) withoutPassword(user *User) *User {
	if r.password != "" && user.name == DefaultName {
		if edited, err := r.Catalog().edit(user, []string{"<" + r.password}); err == nil {
			return edited
		}
	}
	return user
}

// Save replaces the file. It leaves out [Options.Password], which would otherwise stay valid after it was changed.
func (r *Registry) Save() error {
	if r.options.File == "" {
		return ErrNoFile
	}
	r.changing.Lock()
	defer r.changing.Unlock()
	var text strings.Builder
	for _, user := range r.List() {
		text.WriteString(r.withoutPassword(user).String() + "\n")
	}
	if text.Len() > maxFile {
		return errors.New("the users would make a file too large to be loaded")
	}
	if err := writeFile(r.options.File, text.String()); err != nil {
		return err
	}
	r.fileSum, r.hadUsers, r.hadDefault = sha256.Sum256([]byte(text.String())), true, true
	return nil
}
