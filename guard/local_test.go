package guard_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

const megabyte = 1 << 20

type page struct{ parts map[string][]byte }

func loadPage(context.Context, int) (*page, error) {
	return &page{map[string][]byte{"body": make([]byte, 200_000)}}, nil
}

func TestLocalLevelIsBoundedInBytesAndFreesWhatExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := testenv.LiveHeap()
		g := open(t, loadPage, guard.Options[int, *page]{})
		must(t, g.Preload(background, span(0, 2000)...))
		pass(time.Second)
		held, counted := (testenv.LiveHeap()-before)/megabyte, g.Stats().LocalBytes/megabyte
		must(t, unless(held > 240 && held < 275 && counted > 240 && counted <= 256, "the guard holds %d MB and counts %d", held, counted))

		pass(6*time.Minute + time.Second)
		held = (testenv.LiveHeap() - before) / megabyte
		must(t, unless(held < 5 && g.Stats().LocalEntries == 0 && g.Stats().LocalBytes == 0, "the guard holds %d MB: %+v", held, g.Stats()))
	})
}

func TestSizeOfReplacesTheEstimate(t *testing.T) {
	bubble(t, 100, options{LocalBytes: 10 * megabyte, SizeOf: func(string) int { return megabyte }}, func(t *testing.T, _ *table, g *subject) {
		wantRows(t, g, span(0, 100))
		pass(time.Second)
		must(t, unless(g.Stats().LocalEntries == 9, "got %+v", g.Stats()))
	})
}

func TestValueLargerThanTheBoundIsStillServed(t *testing.T) {
	bubble(t, 1, options{LocalBytes: 1}, func(t *testing.T, _ *table, g *subject) {
		wantRow(t, g, 0, row(0))
		pass(time.Second)
		wantRow(t, g, 0, row(0))
	})
}

func TestLongAbsentKeysAreBoundedInBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := open(t, func(context.Context, string) (int, error) { return 0, guard.ErrNotFound }, guard.Options[string, int]{LocalBytes: 8 * megabyte})
		for i := range 100 {
			_, err := g.Get(background, strings.Repeat("x", 100_000)+strconv.Itoa(i))
			wantIs(t, err, guard.ErrNotFound)
		}
		pass(time.Second)
		must(t, unless(g.Stats().LocalEntries == 10, "got %+v", g.Stats()))
	})
}
