package peer

import (
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/internal/pemfile"
)

// MinSecret is the length of the shortest shared secret. Whoever reaches the
// port can test guesses at the secret offline, so it must be beyond guessing.
const MinSecret = 16

// secretOverlap is how long a node still accepts the secret that it has replaced, for peers that have yet to reload.
const secretOverlap = 10 * time.Minute

// Credentials prove a node to its peers and check theirs, over TLS 1.3.
type Credentials struct{ current atomic.Pointer[identity] }

// An identity is what Credentials hold, and Replace swaps.
type identity struct {
	certificate tls.Certificate
	// verify checks the chain of the peer that claims to be at host.
	verify func(chain []*x509.Certificate, host string) error
	secret ed25519.PrivateKey // derived from the shared secret; nil with a certificate from files
}

func newCredentials(id identity) *Credentials {
	c := new(Credentials)
	c.current.Store(&id)
	return c
}

// Replace makes later connections use other credentials. Those that are open stay.
// After a change of the secret, this node and those that still have the former one accept each other for secretOverlap.
func (c *Credentials) Replace(other *Credentials) {
	former, next := c.current.Load(), other.current.Load()
	if former.secret != nil && next.secret != nil {
		if former.secret.Equal(next.secret) {
			return // an overlap goes on
		}
		if overlapping, err := secretIdentity(next.secret, former.secret); err == nil { // it has succeeded for each key alone
			next = &overlapping
		}
	}
	c.current.Store(next)
}

// Check returns an error if peers with the same secret or authority would refuse this node at host.
func (c *Credentials) Check(host string) error {
	id := c.current.Load()
	chain, err := x509.ParseCertificates(slices.Concat(id.certificate.Certificate...))
	if err != nil {
		return err
	}
	return id.verify(chain, host)
}

// FromSecret derives a key pair from a shared secret. Each side accepts only
// its own public key, or one that it has signed, and TLS proves that the other
// holds the private one. So the secret itself is never sent.
func FromSecret(secret string) (*Credentials, error) {
	if len(secret) < MinSecret {
		return nil, fmt.Errorf("the peer secret must have at least %d characters", MinSecret)
	}
	seed, err := pbkdf2.Key(sha256.New, secret, []byte(protocol), 100_000, ed25519.SeedSize)
	if err != nil {
		return nil, fmt.Errorf("deriving a key from the peer secret: %w", err)
	}
	key := ed25519.NewKeyFromSeed(seed)
	id, err := secretIdentity(key, key)
	if err != nil {
		return nil, err
	}
	return newCredentials(id), nil
}

// secretIdentity shows a certificate for key that former has signed. So it satisfies a peer that has either secret.
func secretIdentity(key, former ed25519.PrivateKey) (identity, error) {
	public, formerPublic := key.Public().(ed25519.PublicKey), former.Public().(ed25519.PublicKey)
	var template x509.Certificate
	der, err := x509.CreateCertificate(rand.Reader, &template, &template, public, former)
	if err != nil {
		return identity{}, fmt.Errorf("making a certificate from the peer secret: %w", err)
	}
	replaced := time.Now()
	verify := func(chain []*x509.Certificate, _ string) error {
		leaf := chain[0]
		peerIsAhead := ed25519.Verify(public, leaf.RawTBSCertificate, leaf.Signature)
		peerIsBehind := formerPublic.Equal(leaf.PublicKey) && time.Since(replaced) < secretOverlap
		if !public.Equal(leaf.PublicKey) && !peerIsAhead && !peerIsBehind {
			return errors.New("the other side has a different peer secret")
		}
		return nil
	}
	return identity{tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, verify, key}, nil
}

// FromFiles loads a certificate, its key and the authority of all peers'
// certificates. Both sides must show a server certificate for their own
// host, so a client certificate from the same authority does not make a peer.
func FromFiles(certFile, keyFile, authorityFile string) (*Credentials, error) {
	certificate, err := pemfile.KeyPair(certFile, keyFile)
	if err != nil {
		return nil, err
	}
	roots, err := pemfile.Authorities(authorityFile)
	if err != nil {
		return nil, err
	}
	verify := func(chain []*x509.Certificate, host string) error {
		options := x509.VerifyOptions{DNSName: host, Roots: roots, Intermediates: x509.NewCertPool()}
		for _, intermediate := range chain[1:] {
			options.Intermediates.AddCert(intermediate)
		}
		_, err := chain[0].Verify(options)
		return err
	}
	return newCredentials(identity{certificate: certificate, verify: verify}), nil
}

// mode is the word for these credentials in a greeting.
func (c *Credentials) mode() string {
	if c == nil {
		return "plain"
	}
	return "tls"
}

// config serves either side of a connection with the peer at host.
func (c *Credentials) config(host string) *tls.Config {
	id := c.current.Load()
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{id.certificate},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // VerifyConnection does it, alike in both directions
		VerifyConnection: func(state tls.ConnectionState) error {
			return id.verify(state.PeerCertificates, host)
		},
	}
}
