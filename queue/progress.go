package queue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/runsingle/runsingle/internal/mark"
	"github.com/runsingle/runsingle/internal/retry"
	"github.com/runsingle/runsingle/lockdriver"
)

const (
	markKind = "queue"
	// How long a message can wait in a backlog and keep its progress.
	keepProgress = 7 * 24 * time.Hour
)

// A progress is what a message's next delivery must know. The broker's own
// count is of no use, since a busy lock raises it.
type progress struct {
	stage    int
	attempts int
	dueMilli int64
	// copies counts the finished runs whose acknowledgement came too late. It is
	// a count because messages with no identity share a key with their twins.
	copies int
}

// Stages are part of the stored format.
const (
	fresh   = iota
	started // OnStart has been called
	failed  // for good, but not yet shelved
)

func (p progress) encode() string {
	if p == (progress{}) {
		return ""
	}
	return fmt.Sprint(p.stage, p.attempts, p.dueMilli, p.copies)
}

func decodeProgress(value string) (p progress) {
	_, _ = fmt.Sscan(value, &p.stage, &p.attempts, &p.dueMilli, &p.copies)
	return p
}

// until returns the time to a Unix millisecond that should be at most limit
// away. One further off was written by a host whose clock is ahead.
func until(dueMilli int64, limit time.Duration) time.Duration {
	if wait := time.Until(time.UnixMilli(dueMilli)); wait <= limit {
		return wait
	}
	return 0
}

func (c *Consumer) progressMark(key string) *mark.Mark {
	return mark.At(c.cfg.Store, mark.Name(markKind, "message "+key))
}

func (h *handling) loadProgress(ctx context.Context) error {
	if !h.delivery.Repeat {
		return nil
	}
	value, err := h.progressMark(h.delivery.Key).Load(ctx)
	h.progress, h.marked = decodeProgress(value), value != ""
	return err
}

// saveProgress stores the progress where the next delivery will look.
func (h *handling) saveProgress(ctx context.Context) {
	if h.progress == (progress{}) {
		return
	}
	key := h.delivery.Key
	if h.delivery.Reclaimed() {
		key = h.delivery.CopyKey
	}
	h.marked = h.marked || key == h.delivery.Key
	h.updateProgress(ctx, key, func(old progress) progress {
		p := h.progress
		p.copies = old.copies
		return p
	})
}

// acknowledge clears the progress and changes the count of copies. If the
// broker has taken the message back, one more copy is on its way.
func (h *handling) acknowledge(ctx context.Context, outcome Outcome, copies int) Verdict {
	d := h.delivery
	clearing := func(copies int) func(progress) progress {
		return func(old progress) progress { return progress{copies: max(0, old.copies+copies)} }
	}
	reclaimed := d.Reclaimed()
	if reclaimed && d.Key == d.CopyKey { // in one write, or a crash between two would lose it
		copies, reclaimed, h.marked = copies+1, false, true
	}
	if reclaimed {
		h.updateProgress(ctx, d.CopyKey, clearing(1))
	}
	if h.marked {
		h.updateProgress(ctx, d.Key, clearing(copies))
	}
	return h.end(outcome, Verdict{})
}

func (h *handling) updateProgress(ctx context.Context, key string, change func(progress) progress) {
	h.persist(ctx, h.progressMark(key), keepProgress+h.retryDelay(h.progress.attempts), func(old string) string {
		return change(decodeProgress(old)).encode()
	})
}

// persist keeps trying for as long as the lock lasts, since a lost mark can
// mean an extra run.
func (h *handling) persist(ctx context.Context, m *mark.Mark, ttl time.Duration, change func(string) string) {
	for {
		err := m.Update(context.WithoutCancel(ctx), ttl, change)
		if err == nil {
			return
		}
		if h.message.Lock == nil || errors.Is(err, lockdriver.ErrRefused) || !retry.Sleep(ctx, troublePause) {
			h.message.Logger.Error("its progress was not saved, so it may run an extra time: " + err.Error())
			return
		}
	}
}
