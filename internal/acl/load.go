package acl

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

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
