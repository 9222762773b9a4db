package main

import (
	"context"
	"errors"
	"slices"

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"

	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

// A verbatim is an argument that keeps its bytes. kong's strings replace those that are not UTF-8.
type verbatim string

func (v *verbatim) Decode(ctx *kong.DecodeContext) error {
	token, err := ctx.Scan.PopValue("string")
	*v = verbatim(token.String())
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
	ctx, stop := untilInterrupt()
	defer stop()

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
