package acl

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bloomd-io/bloomd/internal/testkit/testenv"
)

func listing(r *Registry) string {
	var lines strings.Builder
	for _, user := range r.List() {
		lines.WriteString(user.String() + "\n")
	}
	return lines.String()
}

func open(t *testing.T, options Options) *Registry {
	t.Helper()
	options.Catalog = catalog
	r, err := Open(options)
	must(t, err)
	return r
}

var must = testenv.Must

// wantLogins takes words like user:password, with a minus before those that must fail.
func wantLogins(t *testing.T, r *Registry, logins string) {
	t.Helper()
	for login := range strings.FieldsSeq(logins) {
		pair, fails := strings.CutPrefix(login, "-")
		name, password, _ := strings.Cut(pair, ":")
		if failed := r.LogIn([]byte(name), []byte(password)) == nil; failed != fails {
			t.Errorf("%s does not hold, with\n%s", login, listing(r))
		}
	}
}

func TestLogIn(t *testing.T) {
	r := open(t, Options{File: fileOf(t, "user a on >1 #"+hashOf("2")+" >3 <3\nuser b off >1\nuser c on\nuser d on >1 nopass")})
	wantLogins(t, r, "a:1 a:2 -a:3 -a: -A:1 -b:1 -c: d:any default:any -e:")
}

func TestThePasswordIsTheDefaultUsersWhateverTheFileSays(t *testing.T) {
	for text, logins := range map[string]string{
		"":                              "default:old -default:any",
		"user default on nopass +@all":  "default:old -default:any",
		"user default on >listed +@all": "default:old default:listed -default:any",
		"user default off":              "-default:old",
	} {
		path := fileOf(t, text)
		r := open(t, Options{File: path, Password: "old"})
		wantLogins(t, r, logins)
		must(t, r.Save())
		_, err := r.Reload("new")
		must(t, err)
		changed := strings.Replace(logins, "old", "new", 1) + " -default:old"
		wantLogins(t, r, changed)
		must(t, r.Load())
		wantLogins(t, r, changed)
		wantLogins(t, open(t, Options{File: path, Password: "new"}), changed)
		if _, err := r.Reload(""); err == nil {
			t.Error("a reload removed the password")
		}
	}
}

func TestAReloadKeepsChangesUnlessTheFileHasChanged(t *testing.T) {
	path := fileOf(t, "user a on >1\nuser b on >1")
	r := open(t, Options{File: path})
	a, b := r.Find("a"), r.Find("b")
	must(t, r.Set("c", []string{"on", ">1"}))
	if n, err := r.Delete([]string{"b", "b", "nobody"}); n != 1 || err != nil {
		t.Fatalf("deleted %d (%v)", n, err)
	}
	if loaded, err := r.Reload(""); loaded || err != nil {
		t.Fatal(loaded, err)
	}
	wantLogins(t, r, "a:1 -b:1 c:1")

	rewrite(t, path, "user a on >2 +del\nuser b on >1 +del")
	if loaded, err := r.Reload(""); !loaded || err != nil {
		t.Fatal(loaded, err)
	}
	wantLogins(t, r, "-a:1 a:2 b:1 -c:1")
	if a.Deleted() || !a.User().MayRun(2) || !b.Deleted() || b.User().MayRun(2) {
		t.Errorf("connections now have %q and %q", a.User(), b.User())
	}
}

func TestARefusedChangeChangesNothing(t *testing.T) {
	path := fileOf(t, "user a on >1 ~a +del")
	r := open(t, Options{File: path, Password: "old", Check: func(user *User) error {
		if user.Open() {
			return errors.New("open")
		}
		return nil
	}})
	before := listing(r)
	load := func(text string) error { rewrite(t, path, text); return r.Load() }
	reload := func(text string) error { rewrite(t, path, text); _, err := r.Reload("new"); return err }
	_, deleting := r.Delete([]string{"a", DefaultName})
	for i, err := range []error{
		r.Set("a", []string{"-del", "%R~a", "<1", "+nosuch"}), r.Set("b", []string{"on", "+nosuch"}), r.Set("a", []string{"nopass"}), deleting,
		load("user b\nuser c +nosuch"), load("user b\nuser c on nopass"), reload("user b\nuser c on nopass"),
		load(""), reload("# nothing\n"), errors.Join(os.Remove(path), r.Load()),
	} {
		if err == nil {
			t.Errorf("change %d was taken", i)
		}
	}
	if after := listing(r); after != before {
		t.Errorf("got\n%swant\n%s", after, before)
	}
}

func TestAFileThatWasCutShortDoesNotOpenTheDefaultUser(t *testing.T) {
	path := fileOf(t, "user a on >1\nuser default off")
	r := open(t, Options{File: path})
	rewrite(t, path, "user a on >1\n")
	if _, err := r.Reload(""); err == nil {
		t.Error("the file was taken")
	}
	wantLogins(t, r, "a:1 -default:any")
}

func TestSaveKeepsALinkAndTheMode(t *testing.T) {
	path, link := fileOf(t, ""), filepath.Join(t.TempDir(), "link")
	must(t, errors.Join(os.Symlink(path, link), os.Chmod(path, 0o640)))
	r := open(t, Options{File: link})
	must(t, errors.Join(r.Set("a", []string{"on", ">with a space", "%W~k*", "+@write"}), r.Save()))
	saved, err := os.ReadFile(path)
	must(t, err)
	info, err := os.Stat(path)
	must(t, err)
	if string(saved) != listing(r) || info.Mode().Perm() != 0o640 {
		t.Errorf("the file has mode %v, and holds\n%s", info.Mode(), saved)
	}
}

func TestTheLogGroupsDenialsAndIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log Log
		a, b := Denial{Object: "a"}, Denial{Object: "b"}
		log.Add(a, "first")
		log.Add(b, "")
		time.Sleep(time.Second)
		log.Add(a, "second")
		if got := log.Latest(10); len(got) != 2 || got[0].Denial != a || got[0].Count != 2 || got[0].Client != "second" || got[0].Updated.Sub(got[0].Created) != time.Second {
			t.Fatalf("got %+v", got)
		}
		time.Sleep(groupedWithin + 1)
		log.Add(a, "")
		if got := log.Latest(1)[0]; got.Count != 1 || got.ID != 2 {
			t.Fatalf("got %+v", got)
		}
		for i := range 1000 {
			log.Add(Denial{Object: strconv.Itoa(i)}, "")
		}
		if got := log.Latest(1000); len(got) != maxLogEntries || got[0].Object != "999" {
			t.Fatalf("got %d entries, from %+v", len(got), got[0])
		}
	})
}
