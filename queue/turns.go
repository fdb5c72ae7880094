package queue

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/runsingle/runsingle/internal/retry"
	"github.com/runsingle/runsingle/lockdriver"
)

// A name that is changing hands is worth a short wait in a slot, and then goes
// to the back of the queue with no delay: it drains without gaps, and other
// names get through. A name that one holder has kept for a while is put off,
// for longer as that goes on.
const (
	localWait  = 20 * time.Millisecond
	remoteWait = 10 * time.Millisecond
	stalled    = 100 * time.Millisecond
	maxPutOff  = 5 * time.Second
	// A stalled name is not asked about more often than this.
	askEvery = 50 * time.Millisecond

	maxRemembered = 4096
)

// turns lines up one consumer's messages for each name, so that only one of
// them at a time asks the store.
type turns struct {
	mu    sync.Mutex
	lines map[string]*line
}

type line struct {
	front chan struct{} // full while a message has the turn
	users int

	holder       string // the lock's last known holder, here or elsewhere
	since, asked time.Time
}

// A turn is a lock, and the front of its line.
type turn struct {
	lock  *lockdriver.Lock
	leave func()
}

func (t turn) release() error {
	defer t.leave()
	return lockdriver.Release(t.lock)
}

// take returns the turn for name, or else ErrBusy and how long to stay away.
func (t *turns) take(ctx context.Context, name string, get func() (*lockdriver.Lock, error)) (turn, time.Duration, error) {
	l, putOff := t.join(name)
	if putOff > 0 || !l.reachFront() {
		t.leave(name, l)
		return turn{}, putOff, lockdriver.ErrBusy
	}
	leave := func() {
		<-l.front
		t.leave(name, l)
	}
	lock, err := get()
	if err == nil {
		t.note(l, lock.ID(), 0)
		return turn{lock, func() { t.note(l, "", 0); leave() }}, 0, nil
	}
	if busy, ok := errors.AsType[*lockdriver.BusyError](err); ok {
		h := busy.Holder
		if putOff = t.note(l, h.Host+h.ID, max(0, h.Age-2*time.Second)); putOff == 0 {
			retry.Sleep(ctx, remoteWait)
		}
	}
	leave()
	return turn{}, putOff, err
}

func (l *line) reachFront() bool {
	select {
	case l.front <- struct{}{}:
		return true
	default:
	}
	select {
	case l.front <- struct{}{}:
		return true
	case <-time.After(localWait):
		return false
	}
}

func (l *line) putOff() time.Duration {
	if held := time.Since(l.since); l.holder != "" && held > stalled {
		return min(max(held/2, stalled), maxPutOff)
	}
	return 0
}

func (t *turns) join(name string) (l *line, putOff time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l = t.lines[name]; l == nil {
		if t.lines == nil {
			t.lines = map[string]*line{}
		} else if len(t.lines) > maxRemembered {
			maps.DeleteFunc(t.lines, func(_ string, l *line) bool { return l.users == 0 })
		}
		l = &line{front: make(chan struct{}, 1)}
		t.lines[name] = l
	}
	l.users++
	if len(l.front) > 0 || time.Since(l.asked) < askEvery {
		putOff = l.putOff()
	}
	return l, putOff
}

// note records who holds the lock, and for at least how long they have.
func (t *turns) note(l *line, holder string, age time.Duration) (putOff time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.asked = time.Now(); holder != l.holder {
		l.holder, l.since = holder, l.asked.Add(-age)
	}
	return l.putOff()
}

func (t *turns) leave(name string, l *line) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.users--; l.users == 0 && l.holder == "" {
		delete(t.lines, name)
	}
}
