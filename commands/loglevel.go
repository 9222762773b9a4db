package commands

import (
	"errors"
	"log/slog"
	"strings"
)

// logLevels has Redis's names, and then those of package slog. CONFIG GET shows the first that fits.
var logLevels = []struct {
	name  string
	level slog.Level
}{
	{"debug", slog.LevelDebug}, {"verbose", slog.LevelDebug + 1}, {"notice", slog.LevelInfo}, {"warning", slog.LevelWarn},
	{"error", slog.LevelError}, {"nothing", slog.LevelError + 100},
}

// ParseLogLevel reads Redis's name for a level, or that of package slog.
func ParseLogLevel(name string) (level slog.Level, err error) {
	for _, known := range logLevels {
		if strings.EqualFold(name, known.name) {
			return known.level, nil
		}
	}
	if level.UnmarshalText([]byte(name)) != nil {
		return 0, errors.New("argument(s) must be one of the following: debug, verbose, notice, info, warning, warn, error, nothing")
	}
	return level, nil
}

func logLevelName(level slog.Level) string {
	for _, known := range logLevels {
		if level == known.level {
			return known.name
		}
	}
	return strings.ToLower(level.String())
}
