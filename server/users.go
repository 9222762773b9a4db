package server

import (
	"errors"
	"fmt"

	"github.com/bloomd-io/bloomd/commands"
	"github.com/bloomd-io/bloomd/internal/acl"
)

const peerAdvice = ": give every node the same --peer-secret, or a certificate with --peer-cert-file"

var errPeerPortOpen = errors.New("refusing to open a peer port that would be a way around the checks on clients" + peerAdvice)

// openUsers loads the users. Now and at each change, it refuses those that would leave the server open.
func (c Config) openUsers(endpoints []endpoint) (*acl.Registry, error) {
	users, err := acl.Open(acl.Options{
		Catalog: commands.Table.Catalog(), File: c.ACLFile, Password: c.Password,
		Check: func(user *acl.User) error { return c.checkUser(user, endpoints) },
	})
	if err == nil && len(users.List()) > 1 && checksNothing(users.Default().User()) {
		c.Logger.Warn("a client that names no user may do everything: set --requirepass, or put \"user default off\" in the file", "aclfile", c.ACLFile)
	}
	return users, err
}

func checksNothing(user *acl.User) bool { return user.Open() && user.Unrestricted() }

func (c Config) checkUser(user *acl.User, endpoints []endpoint) error {
	for _, e := range endpoints {
		if !user.Open() || e.IP.IsLoopback() || c.mayExpose(e.transport) {
			continue
		}
		who, advice := "", "set a password with --requirepass"
		if user.Name() != acl.DefaultName || c.ACLFile != "" {
			who, advice = " as the user "+user.Name(), "give it a password or turn it off"
		}
		return fmt.Errorf("refusing to listen on %s, where anyone could connect%s: %s, "+
			"serve only TLS with client certificates, or pass --protected-mode=no", e.address, who, advice)
	}
	if g := c.Group; g.given() && g.Secret+g.CertFile == "" && user.Name() == acl.DefaultName && !checksNothing(user) {
		return errPeerPortOpen
	}
	return nil
}
