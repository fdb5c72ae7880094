package mysql_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/runsingle/runsingle/internal/testserver"
	"github.com/runsingle/runsingle/lockdriver"
	"github.com/runsingle/runsingle/lockdriver/mysql"
)

const originalTable = "CREATE TABLE locks (task_name varchar(255), lock_timestamp int, timeout int, lock_holder varchar(255), PRIMARY KEY (task_name))"

// phpGet does what a RunSingle host does, and returns its timestamp, or 0 if busy.
func phpGet(t *testing.T, db *sql.DB, name string, timeout int) int64 {
	t.Helper()
	now := time.Now().Unix()
	var stale int64
	if db.QueryRow("SELECT lock_timestamp FROM locks WHERE task_name = ? AND (lock_timestamp + timeout) < ?", name, now).Scan(&stale) == nil {
		phpRelease(t, db, name, stale)
	}
	_, err := db.Exec("INSERT INTO locks VALUES (?, ?, ?, ?)", name, now, timeout, "php-host")
	if err == nil {
		return now
	} else if !strings.Contains(err.Error(), "1062") {
		t.Fatal(err)
	}
	return 0
}

func phpRelease(t *testing.T, db *sql.DB, name string, timestamp int64) {
	exec(t, db, "DELETE FROM locks WHERE task_name = ? AND lock_timestamp = ?", name, timestamp)
}

// restricted returns the URL of a user with only the four privileges.
func restricted(t *testing.T, server *testserver.MySQLServer, db *testserver.Database) string {
	user := db.User + "_r"
	exec(t, server.Root, fmt.Sprintf("CREATE USER '%s'@'%%' IDENTIFIED BY 'pw'", user))
	exec(t, server.Root, fmt.Sprintf("GRANT SELECT, INSERT, UPDATE, DELETE ON %s.* TO '%s'@'%%'", db.Name, user))
	return fmt.Sprintf("mysql://%s:pw@%s/%s", user, server.Addr, db.Name)
}

func TestPHPHostsAndOursExcludeEachOther(t *testing.T) {
	t.Parallel()
	server := testserver.SharedMySQL(t)
	for _, table := range []string{"original", "ours"} {
		t.Run(table, func(t *testing.T) {
			t.Parallel()
			db := server.NewDatabase(t)
			d := open(t, restricted(t, server, db))
			exec(t, db.DB, map[string]string{"original": originalTable, "ours": d.Schema()}[table])

			theirs := phpGet(t, db.DB, "job", 3600)
			wantError(t, try(t, d, "job"), lockdriver.ErrBusy, "php-host")
			phpRelease(t, db.DB, "job", theirs)

			lock := get(t, d, "job", lockdriver.Options{Timeout: 5 * time.Second})
			testserver.Eventually(t, "the lock outlives its first expiry", func() bool {
				if phpGet(t, db.DB, "job", 3600) != 0 {
					t.Fatal("a PHP host took a held lock")
				}
				h, _, _ := lockdriver.Inspect(t.Context(), d, "job")
				return h.Age > 6*time.Second
			})
			release(t, lock)

			if phpGet(t, db.DB, "job", -1) == 0 {
				t.Fatal("a PHP host found a released lock busy")
			}
			release(t, get(t, d, "job", hourly))
		})
	}
}

func TestMissingTableWithoutThePrivilegeShowsTheStatement(t *testing.T) {
	server := testserver.SharedMySQL(t)
	db := server.NewDatabase(t)
	d := open(t, restricted(t, server, db)+"?table=cron")
	err := try(t, d, "job")
	wantError(t, err, lockdriver.ErrUnavailable, "run: CREATE TABLE IF NOT EXISTS `cron`")
	_, statement, _ := strings.Cut(err.Error(), "run: ")
	exec(t, db.DB, statement)
	release(t, get(t, d, "job", hourly))
}

func TestOlderTables(t *testing.T) {
	server := testserver.SharedMySQL(t)
	for _, charset := range []string{"latin1", "utf8mb3", "utf8mb4"} {
		db := server.NewDatabase(t)
		exec(t, db.DB, originalTable+" CHARACTER SET "+charset)
		lax, _ := mysql.New(pool(t, server, db, "sql_mode=''"), "")
		d := open(t, db.URL())
		for _, name := range []string{"job 🙂", strings.Repeat("🙂", 255)} {
			lock := get(t, lax, name, hourly)
			wantError(t, try(t, d, name), lockdriver.ErrBusy, "held")
			if entries, err := d.List(t.Context(), ""); len(entries) != 1 || entries[0].IsMark() || len(name) < 20 && entries[0].Name != name {
				t.Fatalf("%s: listed %v, %v", charset, entries, err)
			}
			release(t, lock)
		}

		lock := get(t, d, "job", hourly)
		wantError(t, try(t, d, "JOB"), lockdriver.ErrBusy, `as "job", which the store's collation`)
		exec(t, db.DB, d.ExactNames())
		release(t, get(t, d, "JOB", hourly))
		release(t, lock)
	}
}

func TestRowWithNullsNeverExpiresAndIsOverdue(t *testing.T) {
	db := testserver.SharedMySQL(t).NewDatabase(t)
	exec(t, db.DB, originalTable)
	exec(t, db.DB, "INSERT INTO locks VALUES ('job', NULL, 5, NULL)")
	d := open(t, db.URL())
	wantError(t, try(t, d, "job"), lockdriver.ErrBusy, "overdue")
	if _, err := lockdriver.Revoke(t.Context(), d, "job", true); err != nil {
		t.Fatal(err)
	}
	release(t, get(t, d, "job", hourly))
}
