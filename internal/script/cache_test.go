package script

import (
	"fmt"
	"testing"
)

func TestTheCacheDropsEvaluatedScriptsFirstAndStaysBounded(t *testing.T) {
	const limit = 100 << 10
	var afforded int64
	room := int64(limit)
	cache := NewCache(limit, func(bytes int64) bool {
		if bytes <= room {
			afforded = bytes
		}
		return bytes <= room
	})
	add := func(source string, origin Origin) Digest {
		s, err := cache.Add([]byte(source), origin)
		if err != nil {
			t.Fatal(err)
		}
		if _, size := cache.Stats(); size > room || size != afforded {
			t.Fatalf("it holds %d bytes, and has asked for %d of %d", size, afforded, room)
		}
		return s.Digest
	}
	loaded, promoted, used, unused := add("return 'a'", Loaded), add("return 'b'", Evaluated), add("return 'c'", Evaluated), add("return 'd'", Evaluated)
	add("return 'b'", Loaded)
	for i := range 200 {
		if add(fmt.Sprint("return ", i), Evaluated); cache.Get(used) == nil {
			t.Fatal("it dropped a script in use")
		}
	}
	if cache.Get(loaded) == nil || cache.Get(promoted) == nil || cache.Get(unused) != nil {
		t.Error("it dropped the wrong scripts")
	}
	room /= 4
	for i := range 200 {
		add(fmt.Sprint("return -", i), Loaded)
	}
	if cache.Get(loaded) != nil {
		t.Error("loaded scripts are never dropped")
	}
	if cache.Flush(); afforded != 0 {
		t.Errorf("it keeps %d bytes after a flush", afforded)
	}
}
