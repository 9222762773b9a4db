package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9/logging"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

// logInterval is the time between lines of progress where there is no terminal.
const logInterval = 5 * time.Second

// A verbatim is an argument that keeps its bytes. kong's strings replace those that are not UTF-8.
type verbatim string

func (v *verbatim) Decode(ctx *kong.DecodeContext) error {
	token, err := ctx.Scan.PopValue("string")
	*v = verbatim(token.String())
	return err
}

// hideURLs takes URLs out of a parse error, which may quote any argument: they may hold passwords.
func hideURLs(err error, args []string) error {
	for _, arg := range args {
		if flag, value, joined := strings.Cut(arg, "="); joined && strings.HasPrefix(flag, "--") {
			arg = value
		}
		if err != nil && (remote.IsURL(arg) || strings.Contains(arg, "@")) {
			err = errors.New(strings.NewReplacer(strconv.Quote(arg), "(a URL)", arg, "(a URL)").Replace(err.Error()))
		}
	}
	return err
}

// clientTLS are the tools' flags for rediss:// URLs.
type clientTLS struct {
	CACert     string `name:"cacert" placeholder:"FILE" help:"Trust these PEM certificates in place of the system's."`
	ClientCert string `and:"client" placeholder:"FILE" help:"A PEM certificate to show to servers."`
	ClientKey  string `and:"client" placeholder:"FILE" help:"Its PEM private key."`
}

func (c clientTLS) credentials(password string) remote.Credentials {
	return remote.Credentials{Password: password, CAFile: c.CACert, CertFile: c.ClientCert, KeyFile: c.ClientKey}
}

// checkUsed refuses TLS flags without a rediss:// URL. A user who typed redis:// by mistake would otherwise get no encryption.
func (c clientTLS) checkUsed(addresses ...string) error {
	if c != (clientTLS{}) && !slices.ContainsFunc(addresses, remote.IsTLS) {
		return errors.New("--cacert and --client-cert need a rediss:// URL: no other is encrypted")
	}
	return nil
}

// runTool runs a tool over total bytes, or -1 if that is unknown.
// A first signal lets it clean up, and a second ends it at once.
func runTool(total int64, work func(context.Context, *display) error) error {
	logging.Disable() // go-redis logs what it also returns.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	d := newDisplay(total)
	err := work(ctx, d)
	d.clear()
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return errors.New("interrupted")
	}
	return errors.New(printable(err.Error()))
}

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
