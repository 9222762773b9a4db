package guard_test

import (
	"archive/zip"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bloomd-io/bloomd/guard"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

const firstRelease = "0534092"

// buildReleased builds testdata/released against the first release, from the repository's history.
func buildReleased(t *testing.T) string {
	t.Helper()
	git := exec.Command("git", "archive", "--format=zip", firstRelease, "go.mod", "go.sum", "guard", "bloom", "scalable", "internal")
	git.Dir = ".."
	archive, err := git.Output()
	if err != nil {
		testenv.Missing(t, fmt.Sprintf("git and a clone with the commit %s (%v)", firstRelease, err))
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	must(t, err)
	dir := t.TempDir()
	must(t, os.CopyFS(dir, files))
	must(t, os.CopyFS(filepath.Join(dir, "service"), os.DirFS("testdata/released")))
	build := exec.Command("go", "build", "-o", "released.exe", "./service")
	build.Dir, build.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	out, err := build.CombinedOutput()
	must(t, unless(err == nil, "building the release: %v\n%s", err, out))
	return filepath.Join(dir, "released.exe")
}

// A service answers the commands of testdata/released.
type service func(words ...string) string

func releasedService(t *testing.T, program, cache, filter string, localTTL time.Duration) service {
	cmd := exec.Command(program, cache, filter, localTTL.String())
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, errors.Join(err, cmd.Start()))
	t.Cleanup(func() { must(t, errors.Join(in.Close(), cmd.Wait())) })
	var mu sync.Mutex
	lines := bufio.NewScanner(out)
	return func(words ...string) string {
		mu.Lock()
		defer mu.Unlock()
		if _, err := fmt.Fprintln(in, strings.Join(words, " ")); err != nil || !lines.Scan() {
			return "the service has ended"
		}
		answer, _ := strconv.Unquote(lines.Text())
		return answer
	}
}

// currentService has a field more than the released one, and no checks to hide a wrong denial.
func currentService(t *testing.T, cacheAddr, filter string, localTTL time.Duration) service {
	type item struct{ Name, Added string }
	cache, base := connect(t, cacheAddr), onFilter(t, nil, filter)
	g := open(t, func(ctx context.Context, key string) (item, error) {
		name, err := cache.HGet(ctx, "table", key).Result()
		if errors.Is(err, redis.Nil) {
			err = guard.ErrNotFound
		}
		return item{name, name}, err
	}, guard.Options[string, item]{
		Name: "test", Cache: cache, Timeout: base.Timeout, LocalTTL: localTTL, Limit: base.Limit, Filter: base.Filter,
		Scan: func(ctx context.Context, add func(string) error) error {
			keys, err := cache.HKeys(ctx, "table").Result()
			for _, key := range keys {
				err = errors.Join(err, add(key))
			}
			return err
		},
	})
	return func(words ...string) string {
		var answer item
		var err error
		switch ctx := background; words[0] {
		case "get":
			answer, err = g.Get(ctx, words[1])
		case "set":
			err = g.Write(ctx, words[1], func(context.Context) error { return cache.HSet(ctx, "table", words[1], words[2]).Err() })
		case "delete":
			err = g.Delete(ctx, words[1], func(context.Context) error { return cache.HDel(ctx, "table", words[1]).Err() })
		case "rebuild":
			err = g.Rebuild(ctx)
		case "clear":
			err = g.InvalidateAll(ctx)
		case "stats":
			return fmt.Sprint(g.Stats().Filtered, g.Stats().Rebuilds)
		}
		if err != nil {
			return err.Error()
		}
		if answer.Added != answer.Name {
			return "a field is zero"
		}
		return answer.Name
	}
}

func (s service) says(want string, words ...string) error {
	got := s(words...)
	return unless(got == want, "%q gave %q, want %q", words, got, want)
}

func (s service) stats() (filtered, rebuilds int) {
	_, _ = fmt.Sscan(s("stats"), &filtered, &rebuilds)
	return filtered, rebuilds
}

func (s service) filters() error {
	before, _ := s.stats()
	err := s.says(guard.ErrNotFound.Error(), "get", fmt.Sprint("absent", neverUsed.Add(1)))
	after, _ := s.stats()
	return errors.Join(err, unless(after > before, "the filter is not in use"))
}

func TestSideBySideWithTheFirstRelease(t *testing.T) {
	if testing.Short() {
		t.Skip("builds the first release")
	}
	t.Parallel()
	program := buildReleased(t)
	t.Run("every answer is the last write's", func(t *testing.T) { writeSideBySide(t, program) })
	t.Run("local copies are dropped", func(t *testing.T) {
		cache, filter := startRedis(t), startFilterServer(t)
		old, current := releasedService(t, program, cache.Addr(), filter, time.Hour), currentService(t, cache.Addr(), filter, time.Hour)
		for i := range 20 {
			value := strconv.Itoa(i)
			must(t, []service{old, current}[i%2].says("", "set", "key", value))
			harness.Eventually(t, func() error { return errors.Join(old.says(value, "get", "key"), current.says(value, "get", "key")) })
		}
	})
}

// writeSideBySide plays a rolling deploy and its rollback, with rebuilds by both versions.
func writeSideBySide(t *testing.T, program string) {
	cache, filter := startRedis(t), startFilterServer(t)
	released := func() service { return releasedService(t, program, cache.Addr(), filter, guard.Off) }
	current := func() service { return currentService(t, cache.Addr(), filter, guard.Off) }
	tables := []map[string]string{{}, {}, {}, {}} // one for each writer
	play := func(rounds int, services ...service) {
		t.Helper()
		must(t, errors.Join(together(len(tables), func(writer int) error {
			random, table := rand.New(rand.NewPCG(uint64(writer), uint64(len(tables[writer])))), tables[writer]
			for round := range rounds {
				key, s := fmt.Sprint(writer, "-", random.IntN(len(table)+5)), services[random.IntN(len(services))]
				command := []string{"set", key, fmt.Sprint(round, "-", random.Int())}
				table[key] = command[2]
				if random.IntN(5) == 0 {
					command, table[key] = []string{"delete", key}, guard.ErrNotFound.Error()
				}
				err := s.says("", command...)
				for _, i := range random.Perm(len(services)) {
					err = errors.Join(err, services[i].says(table[key], "get", key))
				}
				if err != nil {
					return err
				}
			}
			return nil
		})...))
	}
	allFilter := func(services ...service) {
		t.Helper()
		for _, s := range services {
			harness.Eventually(t, s.filters)
		}
	}

	oldA, oldB := released(), released()
	allFilter(oldA, oldB)
	play(40, oldA, oldB)

	newA, newB := current(), current()
	all := []service{oldA, oldB, newA, newB}
	play(40, all...)
	allFilter(all...)
	play(40, all...)
	rebuilds := 0
	for _, s := range all {
		_, n := s.stats()
		rebuilds += n
	}
	must(t, unless(rebuilds == 2, "%d rebuilds, want one by each version", rebuilds))

	for _, builder := range []service{released(), newA} {
		ctx, stop := context.WithCancel(background)
		building := async(func() (err error) {
			for err == nil && ctx.Err() == nil {
				err = builder.says("", "rebuild")
			}
			return err
		})
		play(100, all...)
		stop()
		must(t, <-building)
	}
	allFilter(all...)

	// A bulk change reaches the old version's entries in Redis too.
	tables[0]["0-0"] = "bulk"
	cache.Connect().Must("HSET", "table", "0-0", "bulk")
	must(t, newA.says("", "clear"))
	allFilter(all...)
	for _, table := range tables {
		for key, value := range table {
			for _, s := range all {
				must(t, s.says(value, "get", key))
			}
		}
	}
	play(40, oldA, oldB)
}
