package transfer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/tools/backup"
	"github.com/bloomd-io/bloomd/internal/tools/compressed"
)

// singleExtension marks a destination that holds one filter and nothing else.
const singleExtension = ".bloom"

// A fileDestination writes a backup, or one filter. A file appears whole or not at all.
type fileDestination struct {
	output  output
	out     *encoder
	options *Options
	single  bool
	count   int
	chunk   []byte
}

func openFileDestination(path string, src source, options *Options) (_ *fileDestination, err error) {
	d := &fileDestination{options: options}
	switch {
	case options.Merge:
		err = errors.New("--merge needs a server, and this is a file")
	case path == StandardStream:
		d.output, err = openStandardOutput()
	default:
		d.output, err = createFile(path, src, options.Replace)
	}
	if err != nil {
		return nil, err
	}
	d.out = newEncoder(path, bufio.NewWriterSize(d.output, fileBuffer), options)
	switch strings.ToLower(filepath.Ext(compressed.TrimExtension(path))) {
	case singleExtension:
		d.single = true
		return d, nil
	case ".rdb":
		options.note("%s will be a bloomd backup, which Redis cannot load: bloomd copy takes it to a server", path)
	}
	_ = d.put([]byte(backup.Start))
	return d, nil
}

func createFile(path string, src source, replace bool) (*pendingFile, error) {
	if os.IsPathSeparator(path[len(path)-1]) {
		if err := os.MkdirAll(path, 0o700); err != nil {
			return nil, err
		}
	}
	path = fileAt(path)
	if err := checkTarget(path, src, replace); err != nil {
		return nil, err
	}
	return newPendingFile(path, replace)
}

func checkTarget(path string, src source, replace bool) error {
	target, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if origin, ok := src.(interface{ is(fs.FileInfo) bool }); ok && origin.is(target) {
		return errSame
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
	_, err := d.out.Write(data)
	return err
}

func (d *fileDestination) write(_ context.Context, filters []*filter) error {
	for _, f := range filters {
		write := d.writeFilter
		if f.unsteady {
			write = d.writeOrWithdraw
		}
		if err := write(f); err != nil || f.err != nil {
			return err
		}
	}
	return nil
}

// writeOrWithdraw takes a filter back if its source fails halfway.
func (d *fileDestination) writeOrWithdraw(f *filter) error {
	if err := errors.Join(d.out.cut(), d.output.mark()); err != nil {
		return err
	}
	if err := errors.Join(d.writeFilter(f), d.out.cut()); err != nil {
		return err
	}
	if f.err != nil {
		return d.output.withdraw()
	}
	return d.output.keep()
}

func (d *fileDestination) writeFilter(f *filter) error {
	plan := inFormat(f.plan, dump.Native)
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
			return nil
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

func (d *fileDestination) commit(report *Report) error {
	switch _, streamed := d.output.(*standardOutput); {
	case report.Failed > 0 && streamed:
		return errors.New("the backup is left without its end, since it lacks filters")
	case report.Failed > 0:
		return errors.New("no file is written, since it would lack filters")
	case d.single && d.count == 0:
		return errors.New("the source has no filter to write")
	case !d.single:
		_ = d.put([]byte(backup.End(d.count)))
	}
	if err := d.out.cut(); err != nil {
		return err
	}
	return d.output.publish()
}

func (d *fileDestination) close() { d.output.discard() }
