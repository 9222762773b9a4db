package main

import (
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/bloomd-io/bloomd/server"
)

// catchHangups keeps SIGHUP from ending the process. One that comes during the load is kept for when it ends.
func catchHangups() <-chan os.Signal {
	// Closing a terminal sends it too. A pipe that took the log may have ended with the terminal, and a write to it would end the process.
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
