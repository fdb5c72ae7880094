package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/runsingle/runsingle/internal/contexts"
	"github.com/runsingle/runsingle/internal/panics"
	"github.com/runsingle/runsingle/internal/retry"
	"github.com/runsingle/runsingle/lockdriver"
)

// After a server fails, a slot rests this long, so that no backlog spins.
const troublePause = time.Second

// A handling is one delivery on its way to a verdict.
type handling struct {
	*Consumer
	delivery Delivery
	message  *Message
	progress progress
	marked   bool // the store has a mark under delivery.Key
	event    Event
}

// handle starts no work once consuming has ended.
func (h *handling) handle(consuming context.Context) Verdict {
	var err error
	if h.message, err = h.newMessage(h.delivery.ID, h.delivery.Body); err != nil {
		h.message.Logger.Error("discarded: the body is not a JSON object", "bytes", len(h.delivery.Body), "start", string(h.delivery.Body[:min(len(h.delivery.Body), 200)]))
		return h.end(Invalid, Verdict{})
	}
	name, err := h.taskName(h.message)
	if err != nil {
		return h.work(h.aborted, fmt.Errorf("no task name: %w", err))
	}

	begun := time.Now()
	turn, after, err := h.turns.take(consuming, name, func() (*lockdriver.Lock, error) {
		return lockdriver.Get(consuming, h.cfg.Store, name, h.lock)
	})
	h.event.Waited = time.Since(begun)
	switch {
	case errors.Is(err, lockdriver.ErrBusy):
		h.message.Logger.Debug("requeued: its lock is busy", "task", name)
		return h.end(Busy, Verdict{Again: true, After: after})
	case err != nil:
		return h.postpone(consuming, err)
	}
	defer func() {
		if err := turn.release(); err != nil {
			h.event.LockLost = errors.Is(err, lockdriver.ErrLost)
			h.message.Logger.Error(err.Error())
		}
	}()
	// A copy may have run meanwhile, and a quick run leaves no mark.
	if h.delivery.Reclaimed() {
		return h.end(Postponed, Verdict{Again: true})
	}
	h.message.Lock = turn.lock
	ctx, stop := contexts.Either(turn.lock.Context(), h.aborted)
	defer stop()
	return h.work(ctx, nil)
}

// work runs the message if it is due, or fails it if it is already doomed.
func (h *handling) work(ctx context.Context, doom error) Verdict {
	if err := h.loadProgress(ctx); err != nil {
		return h.postpone(ctx, err)
	}
	p := &h.progress
	switch wait := until(p.dueMilli, h.retryDelay(p.attempts)); {
	case p.copies > 0:
		h.message.Logger.Info("already done: this is the broker's copy")
		return h.acknowledge(ctx, Duplicate, -1)
	case p.stage == failed:
		return h.shelve(ctx)
	case doom != nil:
		return h.conclude(ctx, doom)
	case wait > 0: // brokers cut delays short
		return h.end(Postponed, Verdict{Again: true, After: wait})
	case p.attempts == 0 && h.isSeed():
		if wait, err := h.seedWait(ctx, string(h.message.Body)); err != nil {
			return h.postpone(ctx, err)
		} else if wait > 0 {
			return h.acknowledge(ctx, Duplicate, 0)
		}
	}

	err := h.run(ctx)
	switch {
	case err != nil && (ctx.Err() != nil || errors.Is(err, ErrInterrupted)):
		h.message.Logger.Warn("requeued, with no attempt spent: " + err.Error())
		if d := h.delivery; d.Key != d.CopyKey && d.Reclaimed() { // else it is where the copy will look
			h.saveProgress(ctx)
		}
		return h.end(Interrupted, Verdict{Again: true})
	case errors.Is(err, ErrRetry) && h.message.Attempt < h.cfg.MaxAttempts:
		p.attempts++
		delay := h.retryDelay(p.attempts)
		p.dueMilli = time.Now().Add(delay).UnixMilli()
		h.message.Logger.Warn("worker error: "+err.Error(), "retry_in", delay)
		h.restSeed(ctx, delay)
		h.saveProgress(ctx)
		return h.end(Retried, Verdict{Again: true, After: delay})
	}
	return h.conclude(ctx, err)
}

func (h *handling) run(ctx context.Context) error {
	m := h.message
	m.Attempt = h.progress.attempts + 1
	m.Logger.Info(fmt.Sprintf("Got a new message from %s (attempt = %d)", h.delivery.Source, m.Attempt))
	if h.cfg.OnStart != nil && h.progress.stage == fresh && ctx.Err() == nil {
		m.StartErr = panics.AsError(func() error { return h.cfg.OnStart(ctx, m) })
		// Saved now, since whatever interrupts the run may also be the store.
		h.progress.stage = started
		h.saveProgress(ctx)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	defer func(begun time.Time) { h.event.Ran = time.Since(begun) }(time.Now())
	return panics.AsError(func() error { return h.cfg.Handler(ctx, m) })
}

// conclude deals with a message that will not run again.
func (h *handling) conclude(ctx context.Context, failure error) Verdict {
	if failure != nil {
		h.message.Logger.Error("worker error: " + failure.Error())
	}
	if h.cfg.OnEnd != nil {
		if err := panics.AsError(func() error { h.cfg.OnEnd(ctx, h.message, failure); return nil }); err != nil {
			h.message.Logger.Error(err.Error())
		}
	}
	h.restSeed(ctx, 0)
	if failure != nil {
		return h.shelve(ctx)
	}
	return h.acknowledge(ctx, Succeeded, 0)
}

func (h *handling) shelve(ctx context.Context) Verdict {
	if h.cfg.DiscardFailed {
		return h.acknowledge(ctx, Failed, 0)
	}
	if err := h.cfg.Broker.Shelve(ctx, h.cfg.FailedTopic, h.delivery.Body); err != nil {
		h.progress.stage = failed // so that next time only this step is repeated
		h.saveProgress(ctx)
		return h.postpone(ctx, fmt.Errorf("keeping it on %s: %w", h.cfg.FailedTopic, err))
	}
	return h.acknowledge(ctx, Failed, 0)
}

func (h *handling) postpone(ctx context.Context, err error) Verdict {
	if ctx.Err() == nil {
		h.message.Logger.Error("requeued, with no attempt spent: " + err.Error())
	}
	retry.Sleep(ctx, troublePause)
	return h.end(Postponed, Verdict{Again: true})
}

func (h *handling) end(outcome Outcome, verdict Verdict) Verdict {
	h.event.Outcome = outcome
	return verdict
}

func (h *handling) isSeed() bool {
	return slices.ContainsFunc(h.cfg.Seeds, func(seed string) bool { return seed == string(h.message.Body) })
}
