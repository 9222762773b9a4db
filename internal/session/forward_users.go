package session

import (
	"sync"

	"github.com/bloomd-io/bloomd/internal/acl"
)

// maxForwardedRules bounds the rules that a leader keeps for the clients of other nodes.
const maxForwardedRules = 1 << 20

// forwardedUsers lets the forwarded sessions of one user share its rules.
type forwardedUsers struct {
	mu       sync.Mutex // guards the rest
	accounts map[string]*acl.Account
	bytes    int
}

func (f *forwardedUsers) find(catalog acl.Catalog, rights []byte) (*acl.Account, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if account := f.accounts[string(rights)]; account != nil {
		return account, nil
	}
	user, err := catalog.ParseRights(string(rights))
	if err != nil {
		return nil, err
	}
	size := len(rights) + len(catalog)
	if f.bytes += size; f.accounts == nil || f.bytes > maxForwardedRules {
		f.accounts, f.bytes = map[string]*acl.Account{}, size
	}
	account := acl.NewAccount(user)
	f.accounts[string(rights)] = account
	return account, nil
}

// assume gives a forwarded session the rules that its client has on its own node.
// This node's users play no part, so that a client's rights do not depend on who leads.
func (s *Session) assume(rights []byte) error {
	if string(rights) == s.user.Rights() {
		return nil
	}
	account, err := s.Engine.forwardedUsers.find(s.Engine.Options.Users.Catalog(), rights)
	if err == nil {
		s.become(account)
		s.user = account.User()
	}
	return err
}
