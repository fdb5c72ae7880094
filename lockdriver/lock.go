package lockdriver

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/runsingle/runsingle/internal/retry"
)

const releasePatience = 5 * time.Second

var errReleased = errors.New("lock released")

// A Lock is held from [Get] until [Release], unless it is lost first.
type Lock struct {
	driver LockDriver
	name   string
	opts   Options
	claim  claim

	ctx     context.Context
	cancel  context.CancelCauseFunc
	since   time.Time
	release func() error

	mu       sync.Mutex
	entry    Entry     // as last seen
	deadline time.Time // on this process's monotonic clock
	trouble  error     // why the last check failed
	gone     bool      // the name has passed on: never write it again
	alarm    *time.Timer
	watcher  func(time.Time)
}

// Name returns the name that was locked.
func (l *Lock) Name() string { return l.name }

// ID is unique to this acquisition.
func (l *Lock) ID() string { return l.claim.id }

// Context ends when the lock is released or lost. Its [context.Cause] is then
// an [ErrLost] error if it was lost. A holder that cannot renew is told a
// fifth of the lease before anyone else could take the lock.
func (l *Lock) Context() context.Context { return l.ctx }

// WatchDeadline calls fn with the time by which work under the lock must have
// stopped: now, and whenever that changes. Fn replaces any earlier one, may be
// nil, and must neither block nor use the lock.
func (l *Lock) WatchDeadline(fn func(time.Time)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watcher = fn; fn != nil {
		fn(l.deadline)
	}
}

// Release frees the lock, and never one that has passed to someone else. It
// tries for about 5 seconds. The error is [ErrLost] if the lock was not held
// throughout, or else [ErrUnavailable] if the entry is left to expire. Later
// calls return the same result.
func Release(l *Lock) error { return l.release() }

// hold starts keeping an entry that Get has written.
func (l *Lock) hold(ctx context.Context) {
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	l.since = time.Now()
	l.alarm = time.AfterFunc(time.Until(l.deadline)-l.opts.notice(), l.expire)
	stopKeeping := l.keep(ctx)
	l.release = sync.OnceValue(func() error {
		if !l.unexpired() {
			l.expire() // a process that was frozen can get here before the alarm
		}
		l.cancel(errReleased)
		stopKeeping()
		l.alarm.Stop()
		err := l.remove(ctx, releasePatience)
		if cause := context.Cause(l.ctx); errors.Is(cause, ErrLost) {
			return cause
		}
		return err
	})
}

// remove deletes the entry if it is ours.
func (l *Lock) remove(ctx context.Context, patience time.Duration) error {
	var lost error
	inDoubt := false // a failed delete may have worked
	err := retry.Do(ctx, patience, func(ctx context.Context) (err error) {
		defer func() { inDoubt = inDoubt || err != nil }()
		for e := l.entry; ctx.Err() == nil; {
			if l.owns(e) {
				if deleted, err := l.driver.Delete(ctx, e); deleted || err != nil {
					return err
				}
			}
			if e, _, err = l.driver.Load(ctx, l.name); err != nil {
				return err
			}
			if !l.owns(e) {
				if !inDoubt {
					lost = l.lost("its entry was gone at release")
				}
				return nil
			}
		}
		return ctx.Err()
	})
	if err != nil {
		return fmt.Errorf("lock %q was not released and is left to expire: %w", l.name, err)
	}
	return lost
}

func (l *Lock) owns(e Entry) bool { return parseClaim(e.Value).id == l.claim.id }

// lost wraps no store error: a loss must not look like unavailability.
func (l *Lock) lost(reason string) error { return fmt.Errorf("%w: %q: %s", ErrLost, l.name, reason) }
