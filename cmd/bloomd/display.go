package main

import (
	"fmt"
	"os"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// logInterval is the time between lines of progress where there is no terminal.
const logInterval = 5 * time.Second

// A display writes progress and notes to standard error, and the closing count to standard output.
type display struct {
	bar             *progressbar.ProgressBar // nil without a terminal
	started, logged time.Time
	verb            string // what has been done with the bytes
}

func newDisplay(total int64) *display {
	d := &display{started: time.Now(), logged: time.Now(), verb: "read"}
	if term.IsTerminal(int(os.Stderr.Fd())) {
		if total == 0 {
			total = -1
		}
		d.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowBytes(true),
			progressbar.OptionShowCount(), progressbar.OptionShowTotalBytes(total > 0), progressbar.OptionSetWidth(15),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionUseANSICodes(true))
	}
	return d
}

// progress shows how far the work is. A failure to draw the bar does not stop it.
func (d *display) progress(bytes int64, done string) {
	if d.bar != nil {
		d.bar.Describe(done)
		_ = d.bar.Set64(bytes)
	} else if time.Since(d.logged) >= logInterval {
		d.logged = time.Now()
		d.note(fmt.Sprintf("%s, %s %s", done, humanize.Bytes(uint64(bytes)), d.verb))
	}
}

func (d *display) clear() {
	if d.bar != nil {
		_ = d.bar.Clear()
	}
}

func (d *display) note(text string) {
	d.clear()
	fmt.Fprintln(os.Stderr, printable(text))
}

func (d *display) conclude(summary string) {
	d.clear()
	fmt.Printf("%s in %.1f s\n", printable(summary), time.Since(d.started).Seconds())
}

// printable replaces control characters, so that text from a server or a file name cannot send escape codes to the terminal.
func printable(text string) string {
	return strings.Map(func(char rune) rune {
		if unicode.IsPrint(char) {
			return char
		}
		return ' '
	}, text)
}

func count(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), noun, "")
}
