// Package record keeps each task's last run, and the windows that it has spent.
package record

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/runsingle/runsingle/internal/host"
	"github.com/runsingle/runsingle/internal/mark"
	"github.com/runsingle/runsingle/lockdriver"
)

const (
	keepRecords = 5 * 365 * 24 * time.Hour
	sweepEvery  = 3600 // seconds

	// A record's name ends with its task's, so that records can be listed. What
	// does not fit goes into the name of a second mark.
	recordKind, tailKind = "run", "tail"
	headLength           = 200

	running = -1
	none    = "-"
)

// A Record describes a task's last run. Unix times are on the store's clock.
type Record struct {
	Start    int64 // 0 if there is no record
	Duration time.Duration
	Exit     int
	Success  int64 // when the last successful run ended, or 0
	Host     string
	// Slot is the Unix millisecond for which a runner was scheduled, or 0.
	Slot int64

	id     string // of the lock
	window string
	swept  int64
}

// Finished reports whether Duration and Exit are known.
func (r Record) Finished() bool { return r.Exit != running }

func (r Record) encode() string {
	return fmt.Sprintf("%d %d %d %d %d %d %s %s %s", r.Start, r.Duration.Milliseconds(), r.Exit, r.Success, r.Slot, r.swept, r.id, cmp.Or(r.window, none), r.Host)
}

func decode(value string) (r Record) {
	var ms int64
	_, _ = fmt.Sscan(value, &r.Start, &ms, &r.Exit, &r.Success, &r.Slot, &r.swept, &r.id, &r.window, &r.Host)
	r.Duration = time.Duration(ms) * time.Millisecond
	return r
}

func markNames(task string) (record, tail string) {
	runes := []rune(task)
	if len(runes) > headLength {
		tail = mark.Name(tailKind, task) + ":" + string(runes[headLength:])
		runes = runes[:headLength]
	}
	return mark.Name(recordKind, task) + ":" + string(runes), tail
}

// A Log reads and writes one task's record.
type Log struct {
	driver lockdriver.LockDriver
	task   string
	mark   *mark.Mark
	loaded string // the mark, as Load saw it
	last   Record
	begun  time.Time
	sweep  bool

	window  *mark.Mark // this call's
	spender string     // what Spent saw in it
}

// Of returns the log of task, without reading it.
func Of(driver lockdriver.LockDriver, task string) *Log {
	name, _ := markNames(task)
	return &Log{driver: driver, task: task, mark: mark.At(driver, name)}
}

// Load returns the record and the store's Unix time.
func (l *Log) Load(ctx context.Context) (r Record, now int64, err error) {
	l.loaded, err = l.mark.Load(ctx)
	l.last = decode(l.loaded)
	return l.last, l.mark.Now(), err
}

// Begin records the start of a run under lock, and spends window if there is
// one. Load, and Spent for a window, must have been called under that lock.
// After an error the run must not start.
func (l *Log) Begin(lock *lockdriver.Lock, window *Window, slot int64) error {
	ctx := lock.Context()
	if err := l.settleWindow(ctx); err != nil {
		return err
	}
	now := l.mark.Now()
	if _, tail := markNames(l.task); tail != "" {
		if err := mark.At(l.driver, tail).Set(ctx, fmt.Sprint(now), keepRecords); err != nil {
			return err
		}
	}
	r := Record{Start: now, Exit: running, Success: l.last.Success, Host: host.Name(), Slot: slot, id: lock.ID(), swept: cmp.Or(l.last.swept, now)}
	if window != nil {
		r.window = window.key
		if l.sweep = now-r.swept > sweepEvery; l.sweep {
			r.swept = now
		}
	}
	l.last, l.begun = r, time.Now()
	// The record comes first: a crash between the two then spends nothing. Swaps
	// keep a holder that was frozen here from undoing its successor's run.
	ours, err := l.mark.Swap(ctx, l.loaded, r.encode(), keepRecords)
	if ours && window != nil {
		ours, err = l.spend(ctx, window)
	}
	if err = cmp.Or(err, context.Cause(ctx)); err == nil && !ours {
		err = fmt.Errorf("%w: %q: another run has been recorded meanwhile", lockdriver.ErrLost, l.task)
	}
	return err
}

// End records how the run ended, unless a later run has begun.
func (l *Log) End(ctx context.Context, exit int) error {
	r := l.last
	r.Exit, r.Duration = exit, time.Since(l.begun)
	return l.mark.Update(ctx, keepRecords, func(old string) string {
		if old != "" && decode(old).id != r.id {
			return old
		}
		if exit == 0 {
			r.Success = l.mark.Now()
		}
		return r.encode()
	})
}

// Forget removes the record, after a Load.
func (l *Log) Forget(ctx context.Context) error {
	if l.last.Finished() {
		if err := l.settleWindow(ctx); err != nil {
			return err
		}
	}
	if _, tail := markNames(l.task); tail != "" {
		if err := mark.At(l.driver, tail).Set(ctx, "", 0); err != nil {
			return err
		}
	}
	return l.mark.Set(ctx, "", 0)
}
