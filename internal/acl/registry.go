package acl

import (
	"crypto/sha256"
	"errors"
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
	// Whether that text had any user, and the default one. A file that has lost them may have been cut short. Guarded by changing.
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
