//go:build unix

package conformance

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

func TestSIGHUPIsLoggedAndEndsNothing(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	client := server.Connect()
	for hangups := 1; hangups <= 2; hangups++ {
		if err := server.Signal(syscall.SIGHUP); err != nil {
			t.Fatal(err)
		}
		harness.Eventually(t, func() error {
			if server.Running() && strings.Count(server.Output(), "received SIGHUP") < hangups {
				return errors.New("the signal is not in the log")
			}
			return nil
		})
		client.Must("BF.ADD", "f", "a")
	}
	server.Stop()
}
