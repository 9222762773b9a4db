package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/bloomd-io/bloomd/server"
)

// untilInterrupt returns a context that the first SIGINT or SIGTERM ends. A second signal ends the process.
func untilInterrupt() (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// catchHangups keeps SIGHUP from ending the process. One that arrives while the data is loading is handled afterwards.
func catchHangups() <-chan os.Signal {
	// Closing a terminal also sends SIGHUP, and may end the program that the log is piped to.
	// The next line of the log would then end this process with SIGPIPE.
	signal.Ignore(syscall.SIGPIPE)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	return hangups
}

// reloadOn reads the files that the flags name again at each signal.
func (c *serveCommand) reloadOn(hangups <-chan os.Signal, running *server.Server, logger *slog.Logger) {
	for range hangups {
		logger.Info("received SIGHUP")
		if err := running.ReloadFrom(c.config); err != nil {
			logger.Error("the reload failed, and changed nothing", "error", err)
		}
	}
}
