package peer

import (
	"bytes"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

const secret = "a secret of some length"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func certified(authority *testenv.Authority, addresses ...string) *Credentials {
	certFile, keyFile := authority.Issue(addresses...)
	return must(FromFiles(certFile, keyFile, authority.File))
}

// echoPort serves the service "echo", and no other.
func echoPort(t *testing.T, credentials *Credentials) *Port {
	port := must(Listen(Config{Bind: "127.0.0.1:0", Address: "127.0.0.1:1", Credentials: credentials, Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { port.Close() })
	port.Serve(func(request Request) (Handler, error) {
		if request != (Request{Service: "echo", Group: "g"}) {
			return nil, errors.New("no such service")
		}
		return func(conn net.Conn) { _, _ = io.Copy(conn, conn) }, nil
	})
	return port
}

func (p *Port) addr() string { return p.listener.Addr().String() }

func echo(from *Port, to string) error {
	conn, err := from.Dial(to, Request{Service: "echo", Group: "g"})
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := writeLine(conn, "payload"); err != nil {
		return err
	}
	if line, err := readLine(conn); err != nil || line != "payload" {
		return errors.Join(err, errors.New("no echo"))
	}
	return nil
}

func TestOnlyPeersWithTheSameCredentialsGetThrough(t *testing.T) {
	kinds := map[string]*Port{
		"none":           echoPort(t, nil),
		"secret":         echoPort(t, must(FromSecret(secret))),
		"another secret": echoPort(t, must(FromSecret(secret+"!"))),
		"certificate":    echoPort(t, certified(testenv.NewAuthority(t), "127.0.0.1")),
		"another issuer": echoPort(t, certified(testenv.NewAuthority(t), "127.0.0.1")),
	}
	for fromName, from := range kinds {
		for toName, to := range kinds {
			if err := echo(from, to.addr()); (err == nil) != (from == to) {
				t.Errorf("from %s to %s: got %v", fromName, toName, err)
			}
		}
	}
}

func TestTheListenerChecksADialerThatChecksNothing(t *testing.T) {
	careless := must(FromSecret(secret + "!"))
	careless.current.Load().verify = func([]*x509.Certificate, string) error { return nil }
	if echo(echoPort(t, careless), echoPort(t, must(FromSecret(secret))).addr()) == nil {
		t.Fatal("a dialer with another secret got through")
	}
}

func TestNodesConnectWhileTheSecretChanges(t *testing.T) {
	old, next, stranger := must(FromSecret(secret)), must(FromSecret(secret+"2")), echoPort(t, must(FromSecret(secret+"3")))
	credentials := newCredentials(*old.current.Load())
	credentials.Replace(next)
	credentials.Replace(next) // a second reload of the same file
	reloaded := echoPort(t, credentials)
	for name, other := range map[string]*Port{"old": echoPort(t, old), "new": echoPort(t, next), "reloaded": reloaded, "stranger": stranger} {
		to, from := echo(reloaded, other.addr()), echo(other, reloaded.addr())
		if want := other != stranger; (to == nil) != want || (from == nil) != want {
			t.Errorf("to the %s node: %v, and from it: %v", name, to, from)
		}
	}
}

func TestAReplacedSecretIsRefusedAfterTheOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		credentials := must(FromSecret(secret))
		old := credentials.current.Load()
		signed := must(secretIdentity(must(FromSecret(secret+"3")).current.Load().secret, old.secret))
		credentials.Replace(must(FromSecret(secret + "2")))
		accepts := func(id *identity) bool {
			return credentials.current.Load().verify(must(x509.ParseCertificates(id.certificate.Certificate[0])), "") == nil
		}
		if time.Sleep(secretOverlap - time.Second); !accepts(old) {
			t.Error("the old secret is refused early")
		}
		if time.Sleep(time.Second); accepts(old) || accepts(&signed) {
			t.Error("the old secret, or a key that it has signed, still gets in")
		}
	})
}

func TestACertificateMustNameItsHost(t *testing.T) {
	authority := testenv.NewAuthority(t)
	right, wrong := echoPort(t, certified(authority, "127.0.0.1")), echoPort(t, certified(authority, "127.0.0.2"))
	if echo(wrong, right.addr()) == nil || echo(right, wrong.addr()) == nil {
		t.Fatal("a certificate for another host got through")
	}
	if echo(echoPort(t, certified(authority)), right.addr()) == nil {
		t.Fatal("a client's certificate got through")
	}
}

func TestAShortSecretIsRefused(t *testing.T) {
	if _, err := FromSecret("short"); err == nil {
		t.Fatal("a short secret was taken")
	}
}

func TestARefusalCarriesItsReason(t *testing.T) {
	port := echoPort(t, nil)
	if _, err := port.Dial(port.addr(), Request{Service: "other"}); err == nil || !strings.Contains(err.Error(), "no such service") {
		t.Fatalf("got %v", err)
	}
}

func TestNeitherSecretNorPayloadIsOnTheWire(t *testing.T) {
	port := echoPort(t, must(FromSecret(secret)))
	relay := must(net.Listen("tcp", "127.0.0.1:0"))
	defer relay.Close()
	var there, back bytes.Buffer
	var copying sync.WaitGroup
	copying.Go(func() {
		dialer, listener := must(relay.Accept()), must(net.Dial("tcp", port.addr()))
		copying.Go(func() { _, _ = io.Copy(io.MultiWriter(&back, dialer), listener) })
		_, _ = io.Copy(io.MultiWriter(&there, listener), dialer)
		listener.Close()
		dialer.Close()
	})
	if err := echo(port, relay.Addr().String()); err != nil {
		t.Fatal(err)
	}
	copying.Wait()
	if wire := there.String() + back.String(); !strings.Contains(wire, protocol) || strings.Contains(wire, secret) || strings.Contains(wire, "payload") {
		t.Fatalf("the wire carried %q", wire)
	}
}

func TestJunkEndsItsConnectionAndNothingElse(t *testing.T) {
	port := echoPort(t, must(FromSecret(secret)))
	for _, junk := range []string{
		"*1\r\n$4\r\nPING\r\n", "GET / HTTP/1.1\r\n\r\n", "\x00\xdd\xff\xff\xff\xff", strings.Repeat("A", 1<<20),
		protocol + " nowhere tls\n", protocol + "2 a:1 plain\necho - g\n", protocol + " a:1 tls\necho - g\n",
	} {
		conn := must(net.Dial("tcp", port.addr()))
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		_, _ = io.WriteString(conn, junk)
		reply, err := io.ReadAll(conn)
		if errors.Is(err, os.ErrDeadlineExceeded) || bytes.Count(reply, []byte(accepted+"\n")) > 1 {
			t.Errorf("%.30q: got %q, %v", junk, reply, err)
		}
		conn.Close()
	}
	if err := echo(port, port.addr()); err != nil {
		t.Fatal(err)
	}
}

func TestIdleStrangersKeepNoPeerOut(t *testing.T) {
	port := echoPort(t, nil)
	admitted := must(port.Dial(port.addr(), Request{Service: "echo", Group: "g"}))
	for range maxGreetings + 50 {
		defer must(net.Dial("tcp", port.addr())).Close()
	}
	if err := echo(port, port.addr()); err != nil {
		t.Fatal("a new peer:", err)
	}
	if _, err := ask(admitted, accepted); err != nil {
		t.Fatal("an earlier peer:", err)
	}
}

func TestNodesAgreeOnAVersionOrSayWhatToDo(t *testing.T) {
	port := echoPort(t, nil)
	for offer, want := range map[string]error{"1": ErrVersion, "x": ErrVersion, "2": nil, "99": nil} {
		conn := must(net.Dial("tcp", port.addr()))
		version, err := ask(conn, protocol+offer+" 127.0.0.1:1 plain")
		if conn.Close(); !errors.Is(err, want) || err == nil && version != "2" {
			t.Errorf("an offer of version %s gave %q, %v", offer, version, err)
		}
	}
	first := scripted{Reader: strings.NewReader("this is a peer port that speaks BLOOMD-PEER/1\n")}
	if _, err := port.introduce(first, "127.0.0.1:1", Request{}, time.Time{}); !errors.Is(err, ErrVersion) {
		t.Errorf("dialing the first release: %v", err)
	}
}

func FuzzGreeting(f *testing.F) {
	f.Add([]byte(protocol + " a:1 plain\nraft id group\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, request, err := new(Port).greet(scripted{Reader: bytes.NewReader(data)})
		if err == nil && (!bytes.Contains(data, []byte(protocol)) || request.Service == "") {
			t.Fatalf("%q passed as %+v", data, request)
		}
	})
}

type scripted struct {
	net.Conn
	io.Reader
}

func (s scripted) Read(buffer []byte) (int, error) { return s.Reader.Read(buffer) }
func (s scripted) Write(data []byte) (int, error)  { return len(data), nil }
func (s scripted) SetDeadline(time.Time) error     { return nil }
