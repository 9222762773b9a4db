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

// compressors are chosen by the last extension of a destination's name.
var compressors = map[string]func(io.Writer) compressor{
	".gz": func(out io.Writer) compressor { return gzip.NewWriter(out) },
	".zst": func(out io.Writer) compressor {
		compressor, _ := zstd.NewWriter(out) // only an option can be wrong
		return compressor
	},
}

func compressorFor(path string) func(io.Writer) compressor {
	return compressors[strings.ToLower(filepath.Ext(path))]
}

// trimCompression takes off the extension of a compressed file.
func trimCompression(path string) string {
	if compressorFor(path) == nil {
		return path
	}
	return strings.TrimSuffix(path, filepath.Ext(path))
}

// An encoder writes a file's content, compressed if its name asks for that.
type encoder struct {
	io.Writer
	compressor compressor // or nil
	out        *bufio.Writer
}

func newEncoder(path string, out *bufio.Writer) *encoder {
	e := &encoder{Writer: out, out: out}
	if create := compressorFor(path); create != nil {
		e.compressor = create(out)
		e.Writer = e.compressor
	}
	return e
}

// cut writes all out, so that the file could end here. Both formats allow one stream to follow another.
func (e *encoder) cut() (err error) {
	if e.compressor != nil {
		err = e.compressor.Close()
		e.compressor.Reset(e.out)
	}
	return errors.Join(err, e.out.Flush())
}
