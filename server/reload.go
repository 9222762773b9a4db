package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/bloomd-io/bloomd/internal/replica/peer"
)

// Reload takes from config its Password, its TLS, and the secret or certificate files of its Group. It also reads
// the server's ACLFile again, if that has changed. Other settings stay as they were at the start.
//
// If it returns an error, nothing has changed. No connection is closed, except those of users that are gone.
func (s *Server) Reload(config Config) error {
	return s.ReloadFrom(func() (Config, error) { return config, nil })
}

// ReloadFrom is [Server.Reload] with what read returns. If read fails, the metrics show a failed reload too.
func (s *Server) ReloadFrom(read func() (Config, error)) error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	config, err := read()
	if err == nil {
		err = s.reload(config)
	}
	s.reloadFailed.Store(err != nil)
	return err
}

func (s *Server) reload(config Config) error {
	if (config.TLS == nil) != (s.config.TLS == nil) || config.certifiesClients() != s.config.certifiesClients() {
		return errors.New("turning TLS or the need for client certificates on or off takes a restart")
	}
	if expired(config.TLS) && !expired(s.security.Load()) {
		return errors.New("the new TLS certificate has expired")
	}
	credentials, err := s.renewedCredentials(config.Group)
	if err != nil {
		return err
	}
	// The last step that can fail.
	loaded, err := s.engine.Options.Users.Reload(config.Password)
	if err != nil {
		return err
	}
	s.engine.DisconnectDeleted(nil)
	s.security.Store(config.TLS)
	if credentials != nil {
		s.peerCredentials.Replace(credentials)
	}
	s.logger.Info("reloaded", "tls", config.TLS != nil, "peers", credentials != nil, "password", config.Password != "", "users", loaded)
	return nil
}

func expired(config *tls.Config) bool {
	return config != nil && slices.ContainsFunc(config.Certificates, func(c tls.Certificate) bool {
		return c.Leaf != nil && time.Now().After(c.Leaf.NotAfter)
	})
}

// renewedCredentials returns nil if peers prove nothing.
func (s *Server) renewedCredentials(g Group) (*peer.Credentials, error) {
	credentials, err := g.credentials()
	switch {
	case err != nil:
		return nil, err
	case (credentials == nil) != (s.peerCredentials == nil):
		return nil, errors.New("turning the peers' secret or certificates on or off takes a restart")
	case credentials == nil:
		return nil, nil
	}
	// The peers are connected already, so a wrong certificate would show only when one of them restarts.
	host, _, _ := net.SplitHostPort(s.config.Group.RaftAddr)
	if err := credentials.Check(host); err != nil {
		return nil, fmt.Errorf("the peers would refuse %s: %w", g.CertFile, err)
	}
	return credentials, nil
}
