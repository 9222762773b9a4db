package bulk

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
)

// Ctrl-C ends a pipe's writer too, so the end of the input comes with the interrupt.
func TestAnInterruptedFeedNeverLooksComplete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 50 {
			ctx, cancel := context.WithCancel(t.Context())
			input, writer := io.Pipe()
			feed := startFeed(ctx, Input{Reader: input})
			synctest.Wait()
			cancel()
			writer.Close()
			synctest.Wait()
			if _, err := feed.take(ctx); !errors.Is(err, context.Canceled) {
				t.Fatalf("take returned %v, want the cancellation", err)
			}
		}
	})
}
