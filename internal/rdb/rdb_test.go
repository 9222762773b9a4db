package rdb

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/bloomd-io/bloomd/internal/filter/dump"
	"github.com/bloomd-io/bloomd/internal/filter/stack"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

type value struct {
	Key
	description stack.Description
	bits        []byte
	refusal     error
}

func readAll(file []byte) ([]value, error) { return readFrom(bytes.NewReader(file)) }

func readFrom(source io.Reader) (values []value, err error) {
	r, err := NewReader(source)
	for err == nil {
		var v value
		if v.Key, err = r.Next(); err == nil && v.Type == FilterType {
			v.description, v.refusal, err = r.Filter(func(piece dump.Piece) { v.bits = append(v.bits[:piece.Position], piece.Data...) })
		}
		if err == nil {
			values = append(values, v)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return values, err
}

func wantFailure(t *testing.T, file []byte, reason string) {
	t.Helper()
	if _, err := readAll(file); err == nil || !strings.Contains(err.Error(), reason) {
		t.Errorf("want an error with %q, got %v", reason, err)
	}
}

func build(t testing.TB, d stack.Description, bits []byte) *stack.Stack {
	t.Helper()
	s := new(stack.Stack)
	if err := s.Restore(d, new(stack.Writer)); err != nil {
		t.Fatal(err)
	}
	if d.Bytes() != uint64(len(bits)) {
		t.Fatalf("%d bytes came for a filter of %d", len(bits), d.Bytes())
	}
	for _, level := range s.Levels() {
		size := level.Shape().Bytes
		level.Load(bits[:size], 0)
		bits = bits[size:]
	}
	return s
}

// The files are what TestEveryKeyOfARunningServerIsFound records, from the server and the RedisBloom in their names.
// In the one named for metadata, a module has attached fields of every kind to each key and to the file.
func TestFilesOfRealServersAreRead(t *testing.T) {
	for name, keys := range map[string]int{
		"redis-6.2_bloom-2.2.0": 25, "redis-7.0_bloom-2.2.5": 26, "redis-7.2_bloom-2.2.18": 26, "redis-7.4_bloom-2.2.18_cluster": 26,
		"redis-8.6_bloom-8": 29, "redis-8.8_bloom-8_metadata": 31, "valkey-9.1_bloom-8": 27,
	} {
		t.Run(name, func(t *testing.T) {
			values, err := readFrom(iotest.HalfReader(bytes.NewReader(testenv.ReadFile(t, "testdata/"+name+".rdb"))))
			if err != nil || len(values) != keys {
				t.Fatalf("read %d keys: %v", len(values), err)
			}
			filters := map[Key]value{}
			for _, v := range values {
				if v.Type == FilterType {
					filters[v.Key] = v
				} else if !strings.HasPrefix(v.Name, v.Type+":") || (v.ExpireAt != 0) != (v.Name == "string:expiring") {
					t.Errorf("read %+v", v.Key)
				}
			}
			for _, s := range samples {
				if strings.Contains(name, "cluster") {
					s.Database = 0
				}
				v, found := filters[s.Key]
				if !found || v.refusal != nil {
					t.Fatalf("%+v is missing, or: %v", s.Key, v.refusal)
				}
				checkSample(t, s, build(t, v.description, v.bits))
			}
		})
	}
}

func checkSample(t *testing.T, s sample, filter *stack.Stack) {
	t.Helper()
	for _, item := range harness.Items("item", s.added) {
		if !filter.ContainsOne(item, 0) {
			t.Fatalf("%q denies %s", s.Name, item)
		}
	}
	if others := slices.DeleteFunc(harness.Items("other", 1000), func(item string) bool { return !filter.ContainsOne(item, 0) }); len(others) > 30 {
		t.Errorf("%q holds %d of 1,000 other items", s.Name, len(others))
	}
	if count := int(filter.Count()); count > s.added || count < s.added-5 {
		t.Errorf("%q counts %d items", s.Name, count)
	}
	if expansion := map[string]uint32{"grown": 3, "sparse": 2, samples[2].Name: 2}[s.Name]; filter.Params().Expansion != expansion {
		t.Errorf("%q has an expansion of %d", s.Name, filter.Params().Expansion)
	}
}

func TestFiltersOfRedisBloom20AreRefusedOneByOne(t *testing.T) {
	values, err := readAll(testenv.ReadFile(t, "testdata/redis-6.2_bloom-2.0.3.rdb"))
	filters := slices.DeleteFunc(values, func(v value) bool { return v.Type != FilterType })
	if err != nil || len(filters) != len(samples) {
		t.Fatalf("read %d filters: %v", len(filters), err)
	}
	for _, v := range filters {
		if !errors.Is(v.refusal, dump.ErrRedisBloom20) {
			t.Errorf("%q: %v", v.Name, v.refusal)
		}
	}
}

// seal makes a file of a first line and records.
func seal(magic string, records ...string) []byte {
	file := append([]byte(magic+strings.Join(records, "")), opEnd)
	return binary.LittleEndian.AppendUint64(file, updateChecksum(0, file))
}

// smallFile has one filter, and is made of a real server's payload.
func smallFile(t testing.TB) []byte {
	payload := recordedPayloads(t)[0].Payload
	return seal("REDIS0009", "\xfe\x03", "\x07\x01f", string(payload[1:len(payload)-trailerBytes]), "\x00\x01s\xc0\x07")
}

func TestEveryCutAndEveryFlippedBitIsNoticed(t *testing.T) {
	whole := smallFile(t)
	if values, err := readAll(whole); err != nil || len(values) != 2 {
		t.Fatalf("read %d keys: %v", len(values), err)
	}
	for i := range whole {
		wantFailure(t, whole[:i], "cut short")
		for bit := range 8 {
			damaged := slices.Clone(whole)
			damaged[i] ^= 1 << bit
			wantFailure(t, damaged, "")
		}
	}
	wantFailure(t, append(whole, "*1\r\n$4\r\nPING\r\n"...), "more follows")
}

func TestWhatCannotBeReadIsNamed(t *testing.T) {
	for reason, file := range map[string][]byte{
		"before Redis had Bloom filters": seal("REDIS0007"),
		"Dragonfly":                      seal("REDIS0009", "\xfa\x06df-ver\x02v1"),
		"type 242":                       seal("REDIS0015", "\xf2\x01"),
		"type 24 ":                       seal("VALKEY080", "\x18\x01k"),
		"type 22 ":                       seal("REDIS0012", "\x16\x01k"),
		"claims 2147483648 bytes":        seal("REDIS0012", "\x00\x80\x80\x00\x00\x00key"),
		"claims 16777216 bytes":          seal("REDIS0012", "\xfa\x80\x01\x00\x00\x00name"),
		"slot was being moved":           seal("VALKEY080", "\xf3"),
		"cut short":                      seal("REDIS0012", "\x02\x01k\x81\x7f\xff\xff\xff\xff\xff\xff\xff\x81\x7f"),
	} {
		wantFailure(t, file, reason)
	}
	failure := errors.New("the disk failed")
	if _, err := readFrom(io.MultiReader(bytes.NewReader(smallFile(t)[:40]), iotest.ErrReader(failure))); !errors.Is(err, failure) {
		t.Errorf("a failed read gave %v", err)
	}
}

func TestAFileWithoutAChecksumIsMarked(t *testing.T) {
	for file, unchecked := range map[string]bool{string(seal("REDIS0011")): false, "REDIS0011\xff" + string(make([]byte, 8)): true} {
		r, err := NewReader(strings.NewReader(file))
		if err == nil {
			_, err = r.Next()
		}
		if !errors.Is(err, io.EOF) || r.Unchecked != unchecked {
			t.Errorf("%q: %v, and Unchecked is %v", file, err, r.Unchecked)
		}
	}
}

// FuzzFile seals each input with a good checksum. Skipping a filter must end where reading it does.
func FuzzFile(f *testing.F) {
	small := smallFile(f)
	f.Add(small[MagicBytes:len(small)-1-checksumBytes], false)
	for _, name := range []string{"redis-8.8_bloom-8_metadata", "valkey-9.1_bloom-8", "redis-6.2_bloom-2.0.3"} {
		file := testenv.ReadFile(f, "testdata/"+name+".rdb")
		r, _ := NewReader(bytes.NewReader(file))
		for start := r.in.position(); r.in.err == nil; start = r.in.position() {
			if _, _ = r.Next(); r.unread != 0 {
				_, _, _ = r.Filter(nil)
			}
			if r.in.position()-start < 1000 {
				f.Add(file[start:r.in.position()], r.valkey())
			}
		}
	}
	f.Fuzz(func(t *testing.T, records []byte, valkey bool) {
		file := seal(map[bool]string{false: "REDIS0014", true: "VALKEY080"}[valkey], string(records))
		values, err := readAll(file)
		if err != nil {
			return
		}
		r, _ := NewReader(bytes.NewReader(file))
		for _, v := range values {
			if key, err := r.Next(); err != nil || key != v.Key {
				t.Fatalf("skipping found %+v (%v), and reading %+v", key, err, v.Key)
			}
			if v.Type == FilterType && v.refusal == nil {
				build(t, v.description, v.bits).ContainsOne("item", 0)
			}
		}
	})
}
