package main

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// configureTLS gives the server a second port that speaks TLS, and sends the load there.
func (s *server) configureTLS() error {
	if !s.lab.setup.tls {
		return nil
	}
	// httptest has a certificate for 127.0.0.1, and a client that trusts it.
	example := httptest.NewTLSServer(nil)
	defer example.Close()
	config := example.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	config.ServerName, config.NextProtos = "127.0.0.1", nil
	key, keyErr := x509.MarshalPKCS8PrivateKey(example.TLS.Certificates[0].PrivateKey)
	port, portErr := harness.FreePort()

	node, keyFile, certFile := s.nodes[0], filepath.Join(s.lab.dir, "key.pem"), filepath.Join(s.lab.dir, "cert.pem")
	node.Flags = append(node.Flags, "--tls-port", decimal(port), "--tls-cert-file", certFile, "--tls-key-file", keyFile)
	if s.isPeer() {
		node.Flags = append(node.Flags, "--tls-auth-clients", "no")
	}
	s.dial = (&harness.Process{Port: port, TLS: config}).Dial
	return errors.Join(keyErr, portErr,
		os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600),
		os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: example.Certificate().Raw}), 0o600))
}
