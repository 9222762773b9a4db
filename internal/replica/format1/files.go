package format1

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"hash/fnv"
	"os"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"

	"github.com/bloomd-io/bloomd/persist"
)

var (
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
	errChecksum = errors.New("wrong checksum")
	errPage     = errors.New("a page is damaged")
)

// read passes the top bucket of a file to use, without trusting it: bbolt panics or faults on a damaged page.
func read(path string, use func(*bbolt.Bucket) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errPage
		}
		if err != nil {
			err = &persist.DamageError{Path: path, Cause: err}
		}
	}()
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, ReadOnly: true})
	if err != nil {
		return err
	}
	defer db.Close()
	if err := checkMetaPages(path, db.Info().PageSize); err != nil {
		return err
	}
	return db.View(func(tx *bbolt.Tx) error { return use(tx.Bucket([]byte("raft"))) })
}

// checkMetaPages checks the two pages that name the last two transactions. bbolt takes a damaged
// one for an unfinished write and silently goes back by a transaction, which may be a vote.
// What matters in them lies within a sector, so no crash can tear it.
func checkMetaPages(path string, pageSize int) error {
	const pageHeader, fields = 16, 56 // an FNV-1a sum of the fields follows them
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for page := range 2 {
		head, sum := make([]byte, fields+8), fnv.New64a()
		if _, err := file.ReadAt(head, int64(page*pageSize+pageHeader)); err != nil {
			return err
		}
		if sum.Write(head[:fields]); sum.Sum64() != binary.NativeEndian.Uint64(head[fields:]) {
			return errPage
		}
	}
	return nil
}

// unseal returns a value without its checksum.
func unseal(key, sealed []byte) ([]byte, error) {
	end := len(sealed) - crc32.Size
	if end < 0 || crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, sealed[:end]) != binary.LittleEndian.Uint32(sealed[end:]) {
		return nil, errChecksum
	}
	return sealed[:end], nil
}
