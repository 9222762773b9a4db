//go:build unix && !linux

package layer

func askForHugePages([]byte) {}
