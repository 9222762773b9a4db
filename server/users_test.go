package server

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// No listener is opened here, since these would be beyond loopback.
func TestNoUserMayLeaveAnExposedPortOpen(t *testing.T) {
	path := filepath.Join(t.TempDir(), "users.acl")
	exposed := []endpoint{{TCPAddr: &net.TCPAddr{IP: net.IPv4zero}, address: "0.0.0.0:6379", transport: plainTCP}}
	for _, c := range []struct{ file, password, open string }{
		{"user app on >pw", "", "default"},
		{"user app on nopass", "pw", "app"},
		{"user default off\nuser app on >pw nopass", "", "app"},
		{"user app on >pw", "pw", ""},
		{"user default on nopass", "pw", ""},
		{"user default on >pw", "", ""},
		{"user default off nopass\nuser app off nopass", "", ""},
	} {
		if err := os.WriteFile(path, []byte(c.file), 0o600); err != nil {
			t.Fatal(err)
		}
		users, err := Config{ACLFile: path, Password: c.password, Logger: slog.New(slog.DiscardHandler)}.openUsers(exposed)
		if c.open == "" && err == nil {
			c.open, err = "later", users.Set("later", []string{"on", "nopass"})
		}
		if err == nil || c.open == "" || !strings.Contains(err.Error(), "anyone could connect as the user "+c.open+":") {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestAReloadCannotDropTheChecksOnClients(t *testing.T) {
	s := start(t, Config{InMemory: true, Password: "pw"})
	security, _ := testTLS()
	for _, config := range []Config{{}, {Password: "pw", TLS: security}, {Password: "pw", Group: Group{Secret: strings.Repeat("s", 16)}}} {
		if err := s.Reload(config); err == nil || !strings.Contains(err.Error(), "takes a restart") {
			t.Errorf("%+v: got %v", config, err)
		}
	}
}

func TestAnExpiredCertificateReplacesNoValidOne(t *testing.T) {
	until := func(left time.Duration) Config {
		certificate := tls.Certificate{Leaf: &x509.Certificate{NotAfter: time.Now().Add(left)}}
		return Config{TLSAddr: "127.0.0.1:0", InMemory: true, TLS: &tls.Config{Certificates: []tls.Certificate{certificate}}}
	}
	s, err := Start(until(-time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if err := errors.Join(s.Reload(until(-time.Hour)), s.Reload(until(time.Hour))); err != nil {
		t.Fatal(err)
	}
	if err := s.Reload(until(-time.Hour)); err == nil || !strings.Contains(err.Error(), "has expired") {
		t.Errorf("got %v", err)
	}
}
