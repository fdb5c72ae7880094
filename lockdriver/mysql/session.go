package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strconv"
	"strings"

	"github.com/runsingle/runsingle/lockdriver"
)

// Without autocommit an insert stays invisible and vanishes with its
// connection. Without strict mode a name is silently changed to fit.
const strictMode = "'STRICT_ALL_TABLES'"

// The server must give up on a blocked insert before its caller does, or it
// would later create a lock that nobody holds.
const lockWaitSeconds = 2

// safeSettings are session variables and their values.
func safeSettings() map[string]string {
	wait := strconv.Itoa(lockWaitSeconds)
	return map[string]string{"autocommit": "1", "sql_mode": strictMode, "innodb_lock_wait_timeout": wait, "lock_wait_timeout": wait}
}

// A fitness says what the sessions in a pool are fit for as they are.
type fitness int32

const (
	unchecked fitness = iota
	fitForNothing
	fitButForInserts
	fitForAll
)

// A session is the pool, or one connection from it.
type session interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// run calls fn on a session that is fit for it. Rivals for one key deadlock
// often; the loser was rolled back, so it is simply run again.
func (d *Driver) run(ctx context.Context, need fitness, fn func(session) error) error {
	for {
		if err := d.runOnce(ctx, need, fn); code(err) != errDeadlock {
			return d.explain(err)
		}
	}
}

func (d *Driver) runOnce(ctx context.Context, need fitness, fn func(session) error) error {
	if fitness(d.fitness.Load()) == unchecked {
		found, err := d.checkSession(ctx)
		if err != nil {
			return err
		}
		d.fitness.Store(int32(found))
	}
	if fitness(d.fitness.Load()) >= need {
		return fn(d.db)
	}
	var set, restore []string
	for name, value := range safeSettings() {
		set = append(set, fmt.Sprintf("@runsingle_%[1]s=@@%[1]s, %[1]s=%[2]s", name, value))
		restore = append(restore, fmt.Sprintf("%[1]s=@runsingle_%[1]s", name))
	}
	conn, err := d.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err = conn.ExecContext(ctx, "SET "+strings.Join(set, ", ")); err != nil {
		return err
	}
	err = fn(conn)
	if _, failed := conn.ExecContext(ctx, "SET "+strings.Join(restore, ", ")); failed != nil {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // keep it out of the caller's pool
	}
	return err
}

func (d *Driver) checkSession(ctx context.Context) (fitness, error) {
	var autocommit bool
	var mode, charset string
	var lockWait int64
	err := d.db.QueryRowContext(ctx, "SELECT @@autocommit, @@sql_mode, @@character_set_client, GREATEST(@@innodb_lock_wait_timeout, @@lock_wait_timeout)").
		Scan(&autocommit, &mode, &charset, &lockWait)
	switch {
	case err != nil:
		return unchecked, err
	case charset != "utf8mb4":
		return unchecked, fmt.Errorf("%w: the pool's connections use %s, which would garble names; use charset=utf8mb4", lockdriver.ErrRefused, charset)
	case !autocommit || !strings.Contains(mode, "STRICT_"):
		return fitForNothing, nil
	case lockWait > lockWaitSeconds:
		return fitButForInserts, nil
	}
	return fitForAll, nil
}
