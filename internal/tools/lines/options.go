package lines

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"

	"github.com/bloomd-io/bloomd/internal/tools/compressed"
)

// noSeparator is the Separator of a list whose lines are never split.
const noSeparator = "none"

// Options say how to read. The zero value works. Errors speak of each by the name of its flag.
type Options struct {
	Column    string // a name, or a number from 1
	Separator string // a character, "tab" or "none"
	NoQuotes  bool   // in a table, quotes are characters like any other
	Null      bool   // NUL bytes end the lines
	Encoding  string
	Trim      bool // an item has no white space around it
	Exact     bool // an item is the bytes of its line or cell, whatever they are

	Name     string // of the file, for its extension
	Live     bool   // the input may pause, so look ahead only at what comes at once
	KeepText bool
}

// Validate refuses values that mean nothing, and options that contradict each other.
func (o Options) Validate() error {
	number, err := strconv.Atoi(o.Column)
	switch {
	case err == nil && number < 1:
		return errors.New("--column counts from 1")
	case o.Trim && o.Exact:
		return errors.New("--trim and --exact cannot be used together: to trim whole lines, give --trim --separator none")
	case o.Null && (o.Column != "" || o.Separator != ""):
		return errors.New("--null reads a list, so it takes no --column or --separator")
	case o.Column != "" && o.Separator == noSeparator:
		return errors.New("--separator none reads whole lines, so it takes no --column")
	case o.Exact && o.Column == "" && o.Separator != "" && o.Separator != noSeparator:
		return errors.New("--exact reads whole lines, so --separator needs a --column")
	case o.NoQuotes && !o.isTable():
		return errors.New("--no-quotes is for a table: give --column, or --exact for whole lines")
	}
	if _, err := o.separator(); err != nil {
		return err
	}
	_, err = o.encoding()
	return err
}

// wholeLines reports whether the user has said that the input is a list.
func (o Options) wholeLines() bool {
	return o.Column == "" && (o.Exact || o.Null || o.Separator == noSeparator)
}

func (o Options) isTable() bool {
	return !o.wholeLines() && (o.Column != "" || o.Separator != "" || o.separatorByName() != 0)
}

// separatorByName returns the separator that the file's extension stands for, or 0.
func (o Options) separatorByName() rune {
	name := strings.ToLower(compressed.TrimExtension(o.Name))
	return map[string]rune{".csv": ',', ".tsv": '\t'}[filepath.Ext(name)]
}

// separator returns the one that was given, or 0.
func (o Options) separator() (rune, error) {
	switch o.Separator {
	case "", noSeparator:
		return 0, nil
	case "tab", `\t`:
		return '\t', nil
	}
	char, size := utf8.DecodeRuneInString(o.Separator)
	if size != len(o.Separator) || strings.ContainsRune("\x00\"\r\n\uFFFD", char) {
		return 0, fmt.Errorf("--separator is one character other than a quote or a line end, or tab, or none, but not %q", o.Separator)
	}
	return char, nil
}

// encoding returns nil for UTF-8, which is checked and not converted.
func (o Options) encoding() (encoding.Encoding, error) {
	if o.Encoding == "" {
		return nil, nil
	}
	// The web's names are the ones people use. IANA's add the code pages of DOS.
	found, err := htmlindex.Get(o.Encoding)
	if err != nil {
		found, _ = ianaindex.IANA.Encoding(o.Encoding)
	}
	if found == nil {
		return nil, fmt.Errorf("--encoding %q is unknown: give a name such as windows-1252, gbk, shift_jis or utf-16le", o.Encoding)
	}
	if name, _ := htmlindex.Name(found); name == "utf-8" {
		return nil, nil
	}
	return found, nil
}

// LineEnd returns the byte that ends a line of output.
func (o Options) LineEnd() byte {
	if o.Null {
		return 0
	}
	return '\n'
}
