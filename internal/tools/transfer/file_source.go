package transfer

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/rdb"
	"github.com/bloomd-io/bloomd/internal/tools/backup"
	"github.com/bloomd-io/bloomd/internal/tools/compressed"
)

const (
	// StandardStream is the address of standard input or output.
	StandardStream = "-"
	// nameInDirectory is the backup that a directory's path stands for.
	nameInDirectory = "filters.backup"
	fileBuffer      = 256 << 10
)

// fileAt returns the file that a path stands for.
func fileAt(path string) string {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return filepath.Join(path, nameInDirectory)
	}
	return path
}

// A sourceFile is a file or a pipe, and its content, which it may hold compressed.
type sourceFile struct {
	file  *os.File
	start int64 // where in the file it began, or -1 for a pipe
	in    *bufio.Reader
}

func openFileSource(ctx context.Context, path string, options *Options) (_ source, err error) {
	f := &sourceFile{file: os.Stdin, start: -1}
	if path != StandardStream {
		path = fileAt(path)
		if f.file, err = os.Open(path); err != nil {
			return nil, err
		}
	}
	if offset, err := f.file.Seek(0, io.SeekCurrent); err == nil {
		if info, err := f.file.Stat(); err == nil && info.Mode().IsRegular() {
			f.start = offset
		}
	}
	context.AfterFunc(ctx, f.close) // interrupts a long read that finds no filter, and so never looks at ctx
	src, err := f.identify(path, options)
	if err != nil {
		f.close()
	}
	return src, err
}

func (f *sourceFile) identify(path string, options *Options) (source, error) {
	if err := f.decompress(); err != nil {
		return nil, err
	}
	name := cmp.Or(options.Key, options.As)
	start, err := f.in.Peek(max(rdb.MagicBytes, backup.MagicBytes))
	isRDB, isFilter := rdb.Detect(start), dump.IsNativeHeader(start)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, f.failure(err)
	case !isRDB && !isFilter && !backup.Detect(start):
		return nil, fmt.Errorf("%s is neither a backup nor an RDB nor a filter's file", f.file.Name())
	case !isFilter && options.As != nil && options.Key == nil:
		return nil, errAsNeedsKey
	case isRDB:
		return &rdbSource{sourceFile: f}, nil
	case !isFilter:
		return &backupSource{sourceFile: f}, nil
	case name == nil && path == StandardStream && !options.listing:
		return nil, errors.New("a filter from standard input needs a key: give it one with --as")
	case name == nil:
		base := compressed.TrimExtension(filepath.Base(path))
		name = new(strings.TrimSuffix(base, filepath.Ext(base)))
	}
	return &backupSource{f, &backup.Label{Key: *name}}, nil
}

// decompress begins to read the content from where the file stands.
func (f *sourceFile) decompress() (err error) {
	if f.in, err = compressed.NewReader(f.file); err != nil {
		return f.failure(err)
	}
	return nil
}

func (f *sourceFile) is(other fs.FileInfo) bool {
	info, err := f.file.Stat()
	return err == nil && os.SameFile(info, other)
}

func (f *sourceFile) failure(err error) error {
	return fmt.Errorf("reading %s: %w", f.file.Name(), err)
}

func (f *sourceFile) close() { f.file.Close() }
