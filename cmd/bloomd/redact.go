package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/bloomd-io/bloomd/internal/tools/remote"
)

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

var secretFlags = []string{"--requirepass", "--peer-secret", "--password", "--source-password", "--destination-password"}

// hidePassword replaces an error of the command line that may quote a secret, or a part of an unquoted one.
func hidePassword(err error, args []string) error {
	for _, arg := range args {
		flag, _, _ := strings.Cut(arg, "=")
		if err == nil || !slices.Contains(secretFlags, flag) {
			continue
		}
		if text := err.Error(); strings.HasPrefix(text, "unexpected argument") || strings.HasPrefix(text, flag+":") {
			return fmt.Errorf("there is a stray argument, or a secret needs quotes: write %s='SECRET'", flag)
		}
	}
	return err
}
