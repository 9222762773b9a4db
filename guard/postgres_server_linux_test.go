package guard_test

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/bloomd-io/bloomd/internal/testkit/harness"
	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

// nobody is the user that PostgreSQL runs as when the tests run as root, which it refuses.
const nobody = 65534

// A postgres is a PostgreSQL server that ends with its test.
type postgres struct {
	t    *testing.T
	dir  string
	port int
	stop func()
}

func newPostgres(t *testing.T) *postgres {
	t.Helper()
	testenv.Program(t, "postgres")
	p := &postgres{t: t, port: harness.Port(t)}
	if os.Geteuid() != 0 {
		p.dir = t.TempDir()
		return p
	}
	// Only root can reach t.TempDir, and perhaps all of its TMPDIR.
	dir, err := os.MkdirTemp("/tmp", "guard-postgres-")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, os.Chown(dir, nobody, nobody))
	p.dir = dir
	return p
}

func startPostgres(t *testing.T) *postgres {
	t.Helper()
	p := newPostgres(t)
	p.run("initdb", "--pgdata", "data", "--username", "test", "--auth", "trust", "--encoding", "UTF8", "--no-locale", "--no-sync")
	p.start()
	return p
}

// startReplica returns a streaming replica that applies each commit so much later.
func (p *postgres) startReplica(t *testing.T, delay string) *postgres {
	t.Helper()
	replica := newPostgres(t)
	replica.run("pg_basebackup", "--dbname", p.url(""), "--pgdata", "data", "--write-recovery-conf", "--checkpoint", "fast", "--no-sync")
	replica.start("-c", "recovery_min_apply_delay="+delay)
	return replica
}

// command returns a program from the directory of postgres.
func (p *postgres) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(filepath.Dir(testenv.Program(p.t, "postgres")), program), args...)
	cmd.Dir, cmd.Env = p.dir, []string{"HOME=" + p.dir, "LC_ALL=C"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd
}

func (p *postgres) run(program string, args ...string) {
	p.t.Helper()
	out, err := p.command(program, args...).CombinedOutput()
	if os.IsPermission(err) {
		testenv.Missing(p.t, "a PostgreSQL that users other than root can run")
	}
	must(p.t, unless(err == nil, "%s: %v\n%s", program, err, out))
}

func (p *postgres) start(flags ...string) {
	p.t.Helper()
	var output logBuffer
	cmd := p.command("postgres", append([]string{
		"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(p.port), "-k", "",
		"-c", "fsync=off", "-c", "shared_buffers=16MB", "-c", "dynamic_shared_memory_type=mmap",
	}, flags...)...)
	cmd.Stderr = &output
	must(p.t, cmd.Start())
	p.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGQUIT) // an immediate shutdown; it fails only if the server has ended
		_ = cmd.Wait()
	})
	p.t.Cleanup(p.stop)
	db := p.connect(p.t, "public")
	harness.Eventually(p.t, func() error {
		if err := db.Ping(); err != nil {
			return fmt.Errorf("%w; %w", err, output.holds("ready to accept"))
		}
		return nil
	})
}

func (p *postgres) url(query string) string {
	return "postgres://test@" + harness.Loopback(p.port) + "/postgres?sslmode=disable" + query
}

// connect returns a pool whose tables are in a schema, which also names its connections.
func (p *postgres) connect(t *testing.T, schema string) *sql.DB {
	t.Helper()
	db, err := sql.Open("pgx", p.url("&search_path="+schema+"&application_name="+schema))
	must(t, err)
	return closing(t, db)
}
