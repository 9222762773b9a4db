package socket

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func pair(t *testing.T) (near, far net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if near, err = net.Dial("tcp", listener.Addr().String()); err == nil {
		far, err = listener.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return Direct(near), Direct(far)
}

func TestMoreThanTheKernelHoldsArrivesWholeAndEnds(t *testing.T) {
	near, far := pair(t)
	sent, wrote := make([]byte, 16<<20), make(chan error)
	rand.Read(sent)
	go func() {
		_, err := near.Write(sent)
		wrote <- errors.Join(err, near.Close())
	}()
	if got, err := io.ReadAll(far); errors.Join(err, <-wrote) != nil || !bytes.Equal(got, sent) {
		t.Errorf("%d of %d bytes arrived: %v", len(got), len(sent), err)
	}
}

func TestDeadlinesAndResetsAreErrors(t *testing.T) {
	near, far := pair(t)
	_ = near.SetDeadline(time.Now().Add(20 * time.Millisecond))
	data := make([]byte, 64<<20)
	if n, err := near.Write(data); n == len(data) || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a write that nobody reads gave %d, %v", n, err)
	}
	if _, err := near.Read(data); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a read gave %v", err)
	}
	far.Close()
	_ = near.SetDeadline(time.Time{})
	if _, err := near.Write(data); err == nil {
		t.Error("a write to a closed peer succeeded")
	}
}

func TestARefusalIsToldFromAReset(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer near.Close()
	// Nothing can listen at the address of a connection's dialing end.
	if _, err := net.Dial("tcp", near.LocalAddr().String()); !IsRefused(err) || IsReset(err) {
		t.Errorf("the dial gave %v", err)
	}

	far, err := listener.AcceptTCP()
	if err == nil {
		err = errors.Join(far.SetLinger(0), far.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, use := range []func([]byte) (int, error){Direct(near).Read, Direct(near).Write} {
		if _, err := use(make([]byte, 1)); !IsReset(err) || IsRefused(err) {
			t.Errorf("the dropped connection gave %v", err)
		}
	}
}
