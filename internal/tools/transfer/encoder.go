package transfer

import (
	"bufio"
	"errors"
	"io"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

type compressor interface {
	io.WriteCloser
	Reset(io.Writer)
}

// An encoder writes a file's content, compressed if its name asks for that.
type encoder struct {
	io.Writer
	compressor compressor // or nil
	out        *bufio.Writer
}

func newEncoder(path string, out *bufio.Writer, options *Options) *encoder {
	e := &encoder{Writer: out, out: out}
	switch strings.ToLower(filepath.Ext(path)) {
	case ".gz":
		e.compressor = gzip.NewWriter(out)
	case ".zst", ".zstd":
		e.compressor, _ = zstd.NewWriter(out) // only an option can be wrong
	case ".bz2", ".xz", ".lz4", ".zip", ".gzip":
		options.note("%s will not be compressed: for that, end its name in .zst or .gz", path)
	}
	if e.compressor != nil {
		e.Writer = e.compressor
	}
	return e
}

// cut ends the compressed stream and flushes, so that the file could be truncated here. Both formats allow one stream to follow another.
func (e *encoder) cut() (err error) {
	if e.compressor != nil {
		err = e.compressor.Close()
		e.compressor.Reset(e.out)
	}
	return errors.Join(err, e.out.Flush())
}
