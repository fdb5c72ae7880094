//go:build linux

package fault

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/runsingle/runsingle/internal/testserver"
	"github.com/runsingle/runsingle/lockdriver"
	"github.com/runsingle/runsingle/lockdriver/file"
	"github.com/runsingle/runsingle/lockdriver/memcache"
	"github.com/runsingle/runsingle/lockdriver/mysql"
)

// openStore gives the test its own access to the task's entry.
func (k task) openStore() (driver lockdriver.LockDriver) {
	k.t.Helper()
	var err error
	switch scheme, rest, _ := strings.Cut(k.storeURL, "://"); scheme {
	case "file":
		driver = file.New(rest)
	case "mysql":
		driver, err = mysql.Open(k.storeURL)
	default:
		driver, err = memcache.Open(k.storeURL)
	}
	must(k.t, err)
	k.t.Cleanup(func() { _ = driver.Close() })
	return driver
}

// awaitRenewal waits until the holder has moved the lock's expiry.
func (k task) awaitRenewal() {
	k.t.Helper()
	driver, first := k.openStore(), int64(0)
	testserver.Eventually(k.t, "a renewal", func() bool {
		e, found, _ := driver.Load(context.Background(), k.name)
		if found && first == 0 {
			first = e.Start + e.TTL
		}
		return found && e.Start+e.TTL > first
	})
}

// rewriteHolder changes the lock's stored value behind its holder's back.
func (k task) rewriteHolder(value string) {
	k.t.Helper()
	driver := k.openStore()
	testserver.Eventually(k.t, "the entry to be rewritten", func() bool {
		e, _, err := driver.Load(context.Background(), k.name)
		must(k.t, err)
		_, replaced, err := driver.Replace(context.Background(), e, value, 3600)
		must(k.t, err)
		return replaced
	})
}

// A database is a task's own MySQL server, which a test may upset.
type database struct {
	*testserver.MySQLServer
	*testserver.Database
}

func newDatabase(t testing.TB, serverArgs ...string) database {
	server := testserver.MySQL(t, serverArgs...)
	return database{server, server.NewDatabase(t)}
}

func (d database) setReadOnly(t testing.TB, on bool) {
	_, err := d.Root.Exec(fmt.Sprint("SET GLOBAL read_only = ", on))
	must(t, err)
}

// killConnections returns how many there were.
func (d database) killConnections(t testing.TB) (killed int) {
	var ids string
	must(t, d.Root.QueryRow("SELECT COALESCE(GROUP_CONCAT(id), '') FROM information_schema.processlist WHERE user = ?", d.User).Scan(&ids))
	for id := range strings.SplitSeq(ids, ",") {
		if _, err := d.Root.Exec("KILL " + id); err == nil { // else it has just ended
			killed++
		}
	}
	return killed
}
