package transfer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/bloomd-io/bloomd/internal/backup"
	"github.com/bloomd-io/bloomd/internal/dump"
)

// singleExtension marks a destination that holds one filter and nothing else.
const singleExtension = ".bloom"

// A fileDestination writes a backup, or one filter, which appears whole or not at all.
type fileDestination struct {
	file    *pendingFile
	out     *bufio.Writer
	options *Options
	single  bool
	count   int
	size    int64 // written so far
	chunk   []byte
}

func openFileDestination(path string, src source, options *Options) (*fileDestination, error) {
	if path == "-" {
		return nil, errors.New("it must be a file, since only a file can be withdrawn if the copy fails")
	}
	if os.IsPathSeparator(path[len(path)-1]) {
		if err := os.MkdirAll(path, 0o700); err != nil {
			return nil, err
		}
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, nameInDirectory)
	}
	if err := checkTarget(path, src, options.Replace); err != nil {
		return nil, err
	}
	file, err := newPendingFile(path)
	if err != nil {
		return nil, err
	}
	d := &fileDestination{file: file, out: bufio.NewWriterSize(file, fileBuffer), options: options}
	if d.single = strings.EqualFold(filepath.Ext(path), singleExtension); !d.single {
		_ = d.put([]byte(backup.Start))
	}
	return d, nil
}

func checkTarget(path string, src source, replace bool) error {
	target, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if origin, ok := src.(*fileSource); ok {
		if info, err := origin.file.Stat(); err == nil && os.SameFile(info, target) {
			return errSame
		}
	}
	switch {
	case !target.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", path)
	case !replace:
		return fmt.Errorf("%s exists: --replace overwrites it", path)
	}
	return nil
}

// put writes. Once it has failed it keeps failing, so not every call needs a check.
func (d *fileDestination) put(data []byte) error {
	n, err := d.out.Write(data)
	d.size += int64(n)
	return err
}

func (d *fileDestination) write(_ context.Context, filters []*filter) error {
	for _, f := range filters {
		if err := d.writeFilter(f); err != nil {
			return err
		}
	}
	return nil
}

func (d *fileDestination) writeFilter(f *filter) error {
	start, plan := d.size, inFormat(f.plan, dump.Native)
	switch {
	case !d.single:
		_ = d.put(f.Line())
	case d.count > 0:
		return fmt.Errorf("a %s file holds one filter, and the source has more: choose with --key, or use another extension for a backup", singleExtension)
	case f.ExpireAt != 0:
		d.options.note("%.200q expires at %s, which a %s file does not record", f.Key, time.UnixMilli(f.ExpireAt).UTC().Format(time.RFC3339), singleExtension)
	}
	_ = d.put(plan.Header())
	for piece, err := range f.pieces {
		if f.err = err; err != nil {
			return d.rewind(start)
		}
		d.chunk = plan.Append(d.chunk[:0], piece)
		if err := d.put(d.chunk); err != nil {
			return err
		}
	}
	d.count++
	if f.plan.Format != dump.Native {
		return d.put(plan.Append(d.chunk[:0], plan.Counts()))
	}
	return nil
}

// rewind takes back a filter whose source failed halfway.
func (d *fileDestination) rewind(size int64) error {
	if err := d.out.Flush(); err != nil {
		return err
	}
	d.size = size
	_, err := d.file.Seek(size, io.SeekStart)
	return errors.Join(err, d.file.Truncate(size))
}

func (d *fileDestination) commit(report *Report) error {
	switch {
	case report.Failed > 0:
		return errors.New("no file is written, since it would lack filters")
	case d.single && d.count == 0:
		return errors.New("the source has no filter to write")
	case !d.single:
		_ = d.put([]byte(backup.End(d.count)))
	}
	if err := d.out.Flush(); err != nil {
		return err
	}
	return d.file.publish(d.options.Replace)
}

func (d *fileDestination) close() { d.file.discard() }
