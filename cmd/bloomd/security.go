package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/bloomd-io/bloomd/internal/pemfile"
	"github.com/bloomd-io/bloomd/server"
)

// securityFlags say who may connect.
type securityFlags struct {
	Requirepass     string `env:"BLOOMD_REQUIREPASS" placeholder:"PASSWORD" help:"The default user's password. Other users can see a flag: prefer the variable or a file."`
	RequirepassFile string `env:"BLOOMD_REQUIREPASS_FILE" placeholder:"PATH" help:"File that holds the password."`
	ACLFile         string `name:"aclfile" env:"BLOOMD_ACLFILE" placeholder:"PATH" help:"File of users and their rules, in Redis's syntax."`
	ProtectedMode   string `env:"BLOOMD_PROTECTED_MODE" default:"yes" enum:"yes,no" help:"no allows listening beyond loopback with no password or client certificate."`

	TLSPort        uint16 `name:"tls-port" env:"BLOOMD_TLS_PORT" placeholder:"PORT" help:"Port for TLS."`
	TLSCertFile    string `name:"tls-cert-file" env:"BLOOMD_TLS_CERT_FILE" placeholder:"PATH" help:"The server's certificate, in PEM."`
	TLSKeyFile     string `name:"tls-key-file" env:"BLOOMD_TLS_KEY_FILE" placeholder:"PATH" help:"Its private key."`
	TLSCACertFile  string `name:"tls-ca-cert-file" env:"BLOOMD_TLS_CA_CERT_FILE" placeholder:"PATH" help:"Authorities that sign clients' certificates."`
	TLSAuthClients string `name:"tls-auth-clients" env:"BLOOMD_TLS_AUTH_CLIENTS" default:"" enum:",yes,no,optional" placeholder:"yes|no|optional" help:"Whether clients need a certificate. By default they do if authorities are given."`
}

func (f *securityFlags) apply(config *server.Config) (err error) {
	config.Unprotected, config.ACLFile = f.ProtectedMode == "no", f.ACLFile
	if config.Password, err = secretOf("--requirepass", f.Requirepass, f.RequirepassFile); err != nil {
		return err
	}
	config.TLS, err = f.tlsConfig()
	return err
}

// secretOf returns the secret that was given with a flag, or in the file that its twin, flag-file, names.
func secretOf(flag, value, path string) (string, error) {
	if path == "" {
		return value, nil
	}
	if value != "" {
		return "", fmt.Errorf("give either %s or %[1]s-file", flag)
	}
	return readSecret(path)
}

// readSecret returns a file's one line of text, without what an editor or a shell adds around it.
func readSecret(path string) (string, error) {
	content, err := os.ReadFile(path)
	if err == nil {
		content, _, err = transform.Bytes(encoding.BOMOverride(transform.Nop), content)
	}
	if err != nil {
		return "", fmt.Errorf("reading a secret: %w", err)
	}
	secret := strings.TrimFunc(string(content), func(char rune) bool { return unicode.IsSpace(char) || unicode.Is(unicode.Cf, char) })
	switch {
	case secret == "":
		return "", fmt.Errorf("%s should hold a secret, but is empty or blank", path)
	case strings.ContainsRune(secret, 0) || strings.ContainsRune(secret, utf8.RuneError):
		return "", fmt.Errorf("%s should hold a secret, but is neither UTF-8 nor UTF-16 with a byte-order mark: save it as UTF-8", path)
	case strings.ContainsFunc(secret, func(char rune) bool { return unicode.IsControl(char) && char != '\t' }):
		return "", fmt.Errorf("%s should hold only a secret, but has several lines or a control character", path)
	}
	return secret, nil
}

func (f *securityFlags) tlsConfig() (*tls.Config, error) {
	switch {
	case f.TLSPort == 0 && f.TLSCertFile+f.TLSKeyFile+f.TLSCACertFile+f.TLSAuthClients == "":
		return nil, nil
	case f.TLSPort == 0 || f.TLSCertFile == "" || f.TLSKeyFile == "":
		return nil, errors.New("TLS needs --tls-port, --tls-cert-file and --tls-key-file")
	case f.TLSCACertFile == "" && f.TLSAuthClients != "" && f.TLSAuthClients != "no":
		return nil, errors.New("--tls-auth-clients needs --tls-ca-cert-file")
	}
	certificate, err := pemfile.KeyPair(f.TLSCertFile, f.TLSKeyFile)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	if f.TLSCACertFile == "" || f.TLSAuthClients == "no" {
		return config, nil
	}

	if config.ClientCAs, err = pemfile.Authorities(f.TLSCACertFile); err != nil {
		return nil, err
	}
	config.ClientAuth = tls.RequireAndVerifyClientCert
	if f.TLSAuthClients == "optional" {
		config.ClientAuth = tls.VerifyClientCertIfGiven
	}
	return config, nil
}
