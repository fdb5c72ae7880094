package command

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/runsingle/runsingle/internal/record"
	"github.com/runsingle/runsingle/lockdriver"
)

const maxPeriod = 1000 * 24 * time.Hour

var errSpent = errors.New("this period has had its run")

// currentWindow returns the --once-per window that holds now, if there is one.
func (w *wrapper) currentWindow(now time.Time) (*record.Window, error) {
	if !w.OncePer.Set {
		if w.RetryFailed || w.Timezone.Set {
			return nil, exitf(exitUsage, "--retry-failed and --timezone need --once-per; add it, or leave them out")
		}
		return nil, nil
	}
	if w.Timezone.Set {
		zone, err := time.LoadLocation(w.Timezone.Text)
		if err != nil || w.Timezone.Text == "" {
			return nil, exitf(exitUsage, "--timezone: unknown zone %q; use a name such as Europe/Paris or UTC, and check that tzdata is installed", w.Timezone.Text)
		}
		now = now.In(zone)
	}
	switch strings.ToLower(w.OncePer.Text) {
	case "minute":
		return record.Every(time.Minute, now), nil
	case "hour":
		return record.Hour(now), nil
	case "day":
		return record.Day(now), nil
	}
	length, err := w.OncePer.Duration(0)
	if err != nil || length < time.Second || length > maxPeriod {
		return nil, exitf(exitUsage, "--once-per: %q is not a period; use minute, hour, day, or a duration from 1s to 1000d", w.OncePer.Text)
	}
	return record.Every(length, now), nil
}

// checkWindow returns errSpent if the command is not to run in this window.
func (c *call) checkWindow(ctx context.Context) error {
	if c.window == nil {
		return nil
	}
	spent, err := c.history.Spent(ctx, c.window, c.RetryFailed)
	if spent {
		return errSpent
	}
	return err
}

// unlessOverdue keeps a spent window from hiding a run that hangs.
func (c *call) unlessOverdue(ctx context.Context, err error) error {
	if errors.Is(err, errSpent) {
		if holder, _, _ := lockdriver.Inspect(ctx, c.driver, c.TaskName); holder.State == lockdriver.Overdue {
			return &lockdriver.BusyError{Name: c.TaskName, Holder: holder}
		}
	}
	return err
}

// refund leaves the window for another call, since the command never started.
func (c *call) refund() {
	if c.window == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := c.history.Refund(ctx); err != nil {
		c.log.Error("this period may count as spent; call again with --retry-failed: " + err.Error())
	}
}
