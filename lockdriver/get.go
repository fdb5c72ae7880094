package lockdriver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/runsingle/runsingle/internal/contexts"
	"github.com/runsingle/runsingle/internal/retry"
)

const (
	// A waiter asks once per poll, so under 20 times a second.
	waitPoll = 55 * time.Millisecond
	// An insert that may have landed gets this long to be undone.
	undoPatience = 600 * time.Millisecond
)

// Get takes the lock under name. The caller must [Release] it, even if it is
// lost. Ctx bounds only the acquisition.
//
// The error is [ErrBusy] if someone else has the lock, [ErrUnavailable] if the
// store fails for 6 seconds, or [ErrInvalid]. If ctx is cancelled, or ends a
// wait, the error wraps its cause.
func Get(ctx context.Context, driver LockDriver, name string, opts Options) (*Lock, error) {
	if err := errors.Join(CheckName(name), opts.Check()); err != nil {
		return nil, err
	}
	a := attempt{lock: &Lock{driver: driver, name: name, opts: opts, claim: newClaim(opts.Timeout)}}
	if err := a.wait(ctx); err != nil {
		if a.inDoubt {
			_ = a.lock.remove(context.WithoutCancel(ctx), undoPatience) // else it expires
		}
		return nil, err
	}
	a.lock.hold(context.WithoutCancel(ctx))
	return a.lock, nil
}

// Do runs fn under the lock and releases it, also if fn panics. Fn's context
// ends when ctx does or the lock is lost, and fn must then return promptly.
// Do returns Get's error, or else fn's joined with any loss or failed release.
func Do(ctx context.Context, driver LockDriver, name string, opts Options, fn func(context.Context) error) (err error) {
	lock, err := Get(ctx, driver, name, opts)
	if err != nil {
		return err
	}
	work, stop := contexts.Either(lock.Context(), ctx)
	defer stop()
	defer func() {
		if released := Release(lock); released != nil {
			err = errors.Join(err, released)
		}
	}()
	return fn(work)
}

// An attempt is one call of Get.
type attempt struct {
	lock    *Lock
	busy    *BusyError // the last answer, if it was busy
	inDoubt bool       // the store may hold an entry of ours
}

func (a *attempt) wait(ctx context.Context) error {
	end := time.Now().Add(a.lock.opts.Wait)
	for answered := false; ; answered = true {
		err := retry.Do(ctx, retry.Patience, a.try)
		switch {
		case err == nil && a.busy == nil:
			return nil
		case err == nil, a.busy != nil && ctx.Err() != nil:
			err = a.busy
		case !answered || errors.Is(err, ErrRefused):
			// Only a store that has worked is waited for through an outage.
			return err
		}
		left := time.Until(end)
		if left <= 0 {
			return err
		}
		if !retry.Sleep(ctx, min(left, retry.Jitter(waitPoll))) {
			return fmt.Errorf("%w (%w)", err, context.Cause(ctx))
		}
	}
}

// try returns nil once the lock is ours or a.busy says whose it is.
func (a *attempt) try(ctx context.Context) error {
	l := a.lock
	for insert := a.busy == nil; ctx.Err() == nil; {
		if insert {
			a.busy = nil
			inserted, err := l.insert(ctx, 0)
			a.inDoubt = a.inDoubt || inserted || err != nil && !errors.Is(err, ErrRefused)
			if err != nil || inserted && l.usable() {
				return err
			}
		}
		sent := time.Now()
		e, found, err := l.driver.Load(ctx, l.name)
		if err != nil {
			return err
		}
		insert = true
		switch mine := l.owns(e); {
		case !found:
		case e.Stale() && (mine || !l.opts.NoGarbageCollect):
			l.opts.logger().Debug("collecting a stale lock", "task", l.name, "holder", e.Value)
			if _, err := collect(ctx, l.driver, e); err != nil {
				return err
			}
		case mine: // the reply to an insert was lost or slow
			a.busy, insert = nil, false
			if renewed, err := l.renew(ctx, e, sent); err != nil || renewed && l.usable() {
				return err
			}
		default:
			a.busy, a.inDoubt = &BusyError{Name: l.name, Holder: e.Holder()}, false
			return nil
		}
	}
	return ctx.Err()
}
