package lockdriver

import (
	"context"
	"sync"
	"time"
)

// Work that may already overlap with another holder's gets no longer to stop.
const overlapNotice = time.Second

// keep checks and renews the entry until stop is called. It carries on after a
// revocation or a missed deadline, so that the name stays taken, if it can,
// while the work winds down.
func (l *Lock) keep(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	every := l.opts.checkEvery()
	var (
		mu     sync.Mutex // orders the timer and checks against stop
		timer  *time.Timer
		checks sync.WaitGroup
	)
	schedule := func(d time.Duration, add int) (live bool) {
		mu.Lock()
		defer mu.Unlock()
		if live = ctx.Err() == nil; live {
			timer.Reset(d)
			checks.Add(add)
		}
		return live
	}
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(every, func() {
		// The next check does not wait for this one: a dead connection and a
		// slow store look alike, and only the slow store is worth waiting for.
		if !schedule(every/4, 1) {
			return
		}
		defer checks.Done()
		begun := time.Now()
		call, cancel := context.WithTimeout(ctx, 3*every)
		defer cancel()
		err := l.check(call)
		l.mu.Lock()
		l.trouble = err
		l.mu.Unlock()
		if err == nil {
			schedule(every-time.Since(begun), 0)
		}
	})
	return func() {
		mu.Lock()
		cancel()
		timer.Stop()
		mu.Unlock()
		checks.Wait()
	}
}

// check returns nil once it has confirmed the lock or found it lost.
func (l *Lock) check(ctx context.Context) error {
	for !l.isGone() {
		if err := ctx.Err(); err != nil {
			return err
		}
		sent := time.Now()
		e, found, err := l.driver.Load(ctx, l.name)
		switch {
		case err != nil:
			return err
		case l.owns(e):
			if parseClaim(e.Value).revoked {
				l.cancel(l.lost("it was revoked"))
			}
			if renewed, err := l.renew(ctx, e, sent); renewed || err != nil {
				return err
			}
		case found:
			l.giveUp("it is now " + e.Holder().String())
		case l.ctx.Err() != nil || !l.unexpired():
			l.giveUp("its entry has vanished")
		default:
			inserted, err := l.insert(ctx, time.Since(l.since))
			if inserted {
				l.opts.logger().Warn("the lock had vanished from the store and was taken again", "task", l.name)
			}
			if inserted || err != nil {
				return err
			}
		}
	}
	return nil
}

// insert writes a new entry for work that has already run for elapsed.
func (l *Lock) insert(ctx context.Context, elapsed time.Duration) (bool, error) {
	c, ttl, sent := l.claim, l.opts.ttl(elapsed), time.Now()
	c.timeout = max(0, seconds(l.opts.Timeout-elapsed))
	e, inserted, err := l.driver.Insert(ctx, l.name, c.String(), ttl)
	if inserted {
		l.confirm(e, sent.Add(duration(ttl)))
	}
	return inserted, err
}

// renew makes e, loaded by a request that left at sent, last another lease.
// Only the TTL grows: RunSingle hosts identify a row by its start.
func (l *Lock) renew(ctx context.Context, e Entry, sent time.Time) (renewed bool, err error) {
	age := e.Now - e.Start
	if ttl := age + seconds(l.opts.lease()); ttl > e.TTL {
		if e, renewed, err = l.driver.Replace(ctx, e, e.Value, ttl); !renewed {
			return false, err
		}
	}
	l.confirm(e, sent.Add(duration(e.TTL-age)))
	return true, nil
}

func (l *Lock) confirm(e Entry, deadline time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entry = e
	if !l.gone && deadline.After(l.deadline) {
		l.moveDeadline(deadline)
	}
}

func (l *Lock) giveUp(reason string) {
	l.mu.Lock()
	l.gone = true
	if soon := time.Now().Add(overlapNotice); soon.Before(l.deadline) {
		l.moveDeadline(soon)
	}
	l.mu.Unlock()
	l.cancel(l.lost(reason))
}

// moveDeadline needs l.mu.
func (l *Lock) moveDeadline(deadline time.Time) {
	if l.alarm != nil && !l.gone {
		if !time.Now().Before(l.deadline) {
			l.cancel(l.lost("it was renewed too late"))
		}
		l.alarm.Reset(time.Until(deadline) - l.opts.notice())
	}
	l.deadline = deadline
	if l.watcher != nil {
		l.watcher(deadline)
	}
}

// expire runs on its own timer, so that no hung call can delay it.
func (l *Lock) expire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.gone || time.Until(l.deadline) > l.opts.notice() {
		return
	}
	reason := "the store did not renew it in time"
	if l.trouble != nil {
		reason += ": " + l.trouble.Error()
	}
	l.cancel(l.lost(reason))
}

func (l *Lock) left() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Until(l.deadline)
}

func (l *Lock) unexpired() bool { return l.left() > 0 }

// usable reports whether a new lock leaves time for its first check.
func (l *Lock) usable() bool { return l.left() > l.opts.notice()+l.opts.checkEvery()*3/2 }

func (l *Lock) isGone() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.gone
}
