package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"

	"github.com/runsingle/runsingle/lockdriver"
)

// Without autocommit an insert stays invisible and vanishes with its
// connection. Without strict mode a name is silently changed to fit.
const strictMode = "'STRICT_ALL_TABLES'"

// What is known of the sessions in the pool.
const (
	sessionUnchecked int32 = iota
	sessionSafe
	sessionUnsafe
)

// A session is the pool, or one connection from it.
type session interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// run calls fn on a session with safe settings. Rivals for one key deadlock
// often; the loser was rolled back, so it is simply run again.
func (d *Driver) run(ctx context.Context, fn func(session) error) error {
	for {
		if err := d.runOnce(ctx, fn); code(err) != errDeadlock {
			return d.explain(err)
		}
	}
}

func (d *Driver) runOnce(ctx context.Context, fn func(session) error) error {
	if d.session.Load() == sessionUnchecked {
		if err := d.checkSession(ctx); err != nil {
			return err
		}
	}
	if d.session.Load() == sessionSafe {
		return fn(d.db)
	}
	conn, err := d.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err = conn.ExecContext(ctx, "SET @runsingle_commit=@@autocommit, @runsingle_mode=@@sql_mode, autocommit=1, sql_mode="+strictMode); err != nil {
		return err
	}
	err = fn(conn)
	if _, failed := conn.ExecContext(ctx, "SET autocommit=@runsingle_commit, sql_mode=@runsingle_mode"); failed != nil {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // keep it out of the caller's pool
	}
	return err
}

func (d *Driver) checkSession(ctx context.Context) error {
	var autocommit bool
	var mode, charset string
	err := d.db.QueryRowContext(ctx, "SELECT @@autocommit, @@sql_mode, @@character_set_client").Scan(&autocommit, &mode, &charset)
	switch {
	case err != nil:
		return err
	case charset != "utf8mb4":
		return fmt.Errorf("%w: the pool's connections use %s, which would garble names; use charset=utf8mb4", lockdriver.ErrRefused, charset)
	case autocommit && strings.Contains(mode, "STRICT_"):
		d.session.Store(sessionSafe)
	default:
		d.session.Store(sessionUnsafe)
	}
	return nil
}
