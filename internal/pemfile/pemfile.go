// Package pemfile reads certificates and keys. Unlike crypto/tls, it takes a byte-order mark, and
// refuses a file with a broken block: a chain that is half written must not replace a whole one.
package pemfile

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// KeyPair returns a certificate with its chain and its key.
func KeyPair(certFile, keyFile string) (pair tls.Certificate, err error) {
	var chain, key []byte
	if chain, err = read(certFile); err == nil {
		key, err = read(keyFile)
	}
	if bytes.Contains(key, []byte("-----BEGIN ENCRYPTED")) || bytes.Contains(key, []byte("Proc-Type: 4,ENCRYPTED")) {
		err = fmt.Errorf("%s needs a passphrase: remove that with openssl pkey", keyFile)
	}
	if err == nil {
		pair, err = tls.X509KeyPair(chain, key)
	}
	if err != nil {
		return pair, fmt.Errorf("loading the certificate %s and its key %s: %w", certFile, keyFile, err)
	}
	return pair, nil
}

// Authorities returns the certificates in a file.
func Authorities(path string) (*x509.CertPool, error) {
	text, err := read(path)
	if err != nil {
		return nil, fmt.Errorf("reading the certificate authorities: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no certificate in PEM", path)
	}
	return pool, nil
}

func read(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	if err != nil {
		return nil, err
	}
	text = bytes.ReplaceAll(text, []byte("\ufeff"), nil) // of files that were joined
	whole := 0
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		whole++
	}
	if whole < bytes.Count(text, []byte("-----BEGIN")) {
		return nil, fmt.Errorf("%s has a block of PEM that is cut short or damaged, or whose BEGIN or END is not on a line of its own", path)
	}
	return text, nil
}
