package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// An Authority issues certificates for a test.
type Authority struct {
	File string // its own certificate, in PEM

	t           testing.TB
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewAuthority returns an authority that nobody trusts yet.
func NewAuthority(t testing.TB) *Authority {
	t.Helper()
	a := &Authority{t: t}
	a.File, _ = a.sign(&x509.Certificate{Subject: pkix.Name{CommonName: "test authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	return a
}

// Issue returns the PEM files of a new certificate for some IP addresses, or for a client if there are none.
func (a *Authority) Issue(addresses ...string) (certFile, keyFile string) {
	a.t.Helper()
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "test"}}
	for _, address := range addresses {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(address))
	}
	return a.sign(template)
}

// Pool returns a pool that trusts only this authority.
func (a *Authority) Pool() *x509.CertPool {
	a.t.Helper()
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(ReadFile(a.t, a.File)) {
		a.t.Fatal("the authority's file holds no certificate")
	}
	return pool
}

func (a *Authority) sign(template *x509.Certificate) (certFile, keyFile string) {
	a.t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		a.t.Fatal(err)
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	if a.certificate == nil {
		a.certificate, a.key = template, key
	}
	dir := a.t.TempDir()
	write := func(kind string) func([]byte, error) string {
		return func(der []byte, err error) string {
			path := filepath.Join(dir, kind+".pem")
			if err == nil {
				err = os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
			}
			if err != nil {
				a.t.Fatal(err)
			}
			return path
		}
	}
	return write("CERTIFICATE")(x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key)),
		write("PRIVATE KEY")(x509.MarshalPKCS8PrivateKey(key))
}
