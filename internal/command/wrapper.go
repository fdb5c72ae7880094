package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/runsingle/runsingle/internal/config"
	"github.com/runsingle/runsingle/internal/job"
	"github.com/runsingle/runsingle/internal/record"
	"github.com/runsingle/runsingle/lockdriver"
)

type wrapper struct {
	TaskName         string          `name:"task_name" aliases:"task-name" placeholder:"NAME" help:"The lock's name, the same on every host. Required."`
	Timeout          config.Duration `placeholder:"DURATION" help:"The longest that the command should take. The lock survives an outage, or a dead host, for this long. Required."`
	Wait             config.Duration `placeholder:"DURATION" help:"Wait this long for a busy lock before skipping."`
	ConflictExitCode uint8           `placeholder:"N" help:"Exit with N, not 0, when skipping."`
	Lease            config.Value    `placeholder:"DURATION" help:"Let the lock expire this long after its last renewal, for quick takeover from a dead host. At least 3s."`
	NoGarbageCollect bool            `help:"Leave a stale lock in place, and skip."`
	OnTimeout        string          `enum:"keep,kill" default:"keep" placeholder:"keep|kill" help:"At --timeout, keep the lock and run on (the default), or kill the command."`
	Grace            config.Duration `default:"10s" placeholder:"DURATION" help:"Time between TERM and KILL when stopping the command. Default: 10s."`
	OncePer          config.Value    `placeholder:"PERIOD" help:"Run once per minute, hour, day or DURATION, however many hosts call."`
	Timezone         config.Value    `placeholder:"ZONE" help:"The zone of --once-per=hour and day, such as Europe/Paris. Default: this host's."`
	RetryFailed      bool            `help:"With --once-per, run again if the period's run failed or its host died."`
	Record           bool            `help:"Keep the last run for 'runsingle status'. Implied by --once-per."`
}

// A call is one run of the wrapper.
type call struct {
	*wrapper
	*invocation
	options lockdriver.Options
	window  *record.Window // nil without --once-per
	program job.Command
	driver  lockdriver.LockDriver
	history *record.Log // nil unless recording

	lossReported, interrupted bool
}

func (w *wrapper) run(in *invocation) error {
	runtime.GOMAXPROCS(1) // it does one thing at a time; more threads cost time and memory
	c := call{wrapper: w, invocation: in}
	if err := c.checkFlags(); err != nil {
		return err
	}
	settings, err := in.settings("")
	if err != nil {
		return err
	}
	if c.program, err = job.Find(in.command); err != nil {
		return err
	}
	if c.driver, err = in.open(settings); err != nil {
		return err
	}
	defer c.driver.Close()
	if w.Record || settings.Record || c.window != nil {
		c.history = record.Of(c.driver, w.TaskName)
	}
	if err = c.runLocked(); c.interrupted {
		job.DieOfInterrupt()
	}
	return err
}

func (c *call) checkFlags() (err error) {
	switch {
	case len(c.command) == 0:
		return exitf(exitUsage, "no command; usage: %s (see --help)", Synopsis)
	case c.TaskName == "":
		return exitf(exitUsage, "--task_name is missing or empty; give the job a name that is the same on every host")
	case c.Timeout == 0:
		return exitf(exitUsage, "--timeout is missing or 0; give the longest that the command should take, such as 3600 or 1h")
	}
	c.options = lockdriver.Options{Timeout: time.Duration(c.Timeout), Wait: time.Duration(c.Wait), NoGarbageCollect: c.NoGarbageCollect, Logger: c.log}
	if c.options.Lease, err = c.Lease.Positive(0); err != nil {
		return exitf(exitUsage, "--lease: %w", err)
	}
	if c.window, err = c.currentWindow(time.Now()); err != nil {
		return err
	}
	if c.window != nil {
		c.window.Extend(min(c.options.Wait, maxPeriod))
	}
	return cmp.Or(lockdriver.CheckName(c.TaskName), c.options.Check())
}

func (c *call) runLocked() error {
	signals := job.Notify()
	var lock *lockdriver.Lock
	sig, err := untilSignal(signals, func(ctx context.Context) (err error) {
		lock, err = c.acquire(ctx)
		return err
	})
	if lock != nil {
		defer c.release(lock)
	}
	switch {
	case sig != 0:
		c.interrupted = sig == syscall.SIGINT
		return exitf(128+int(sig), "%q did not run: %v", c.TaskName, sig)
	case err != nil:
		return c.skip(err)
	}
	if c.history != nil {
		if err := c.history.Begin(lock, c.window, 0); err != nil {
			c.refund()
			return c.skip(err)
		}
	}
	c.log.Debug("took the lock; running the command", "task", c.TaskName)
	exit := c.runJob(lock, signals)
	c.log.Debug("the command has ended", "status", exit.status)
	if c.history != nil {
		if err := c.history.End(context.Background(), exit.status); err != nil {
			c.log.Error("the run's end was not recorded, so it will show as abandoned: " + err.Error())
		}
	}
	return exit
}

// acquire may return a lock together with an error.
func (c *call) acquire(ctx context.Context) (*lockdriver.Lock, error) {
	// Looking first keeps a call with nothing to do from making another busy.
	if err := c.checkWindow(ctx); err != nil {
		return nil, c.unlessOverdue(ctx, err)
	}
	lock, err := lockdriver.Get(ctx, c.driver, c.TaskName, c.options)
	if err == nil {
		err = c.checkWindow(ctx)
	}
	if err == nil && c.history != nil {
		_, _, err = c.history.Load(ctx)
	}
	return lock, err
}

func (c *call) runJob(lock *lockdriver.Lock, signals <-chan os.Signal) exitError {
	spec := job.Spec{
		Command: c.program, Env: job.SetEnv(os.Environ(), "RUNSINGLE_TASK="+c.TaskName), Files: [3]uintptr{0, 1, 2},
		Lock: lock, Grace: time.Duration(c.Grace), Signals: signals,
	}
	if c.OnTimeout == "kill" {
		spec.KillAfter = c.options.Timeout
	}
	result, err := job.Run(context.Background(), spec)
	c.interrupted = result.Interrupted
	switch {
	case err != nil:
		c.refund()
		return classify(err)
	case errors.Is(result.Stopped, job.ErrTimeout):
		return exitError{exitTimeout, fmt.Errorf("stopped %q after its timeout of %v; raise --timeout if it needs longer", c.TaskName, c.options.Timeout)}
	case result.Stopped != nil:
		c.lossReported = true
		return exitError{exitLost, fmt.Errorf("stopped the command: %w", result.Stopped)}
	}
	return exitError{status: result.Status}
}

func (c *call) release(lock *lockdriver.Lock) {
	err := lockdriver.Release(lock)
	if err != nil && !c.lossReported {
		c.log.Error(err.Error())
	}
	if err == nil && c.history != nil {
		if err := c.history.Sweep(context.Background()); err != nil {
			c.log.Error("old periods were not swept: " + err.Error())
		}
	}
}

// skip says why the command did not run, if that needs someone's attention.
func (c *call) skip(err error) error {
	status := int(c.ConflictExitCode)
	busy, isBusy := errors.AsType[*lockdriver.BusyError](err)
	switch {
	case !isBusy && !errors.Is(err, errSpent):
		return fmt.Errorf("%q did not run: %w", c.TaskName, err)
	case !isBusy:
	case busy.Holder.State == lockdriver.Overdue:
		return exitf(exitHeld, "skipped: %w; if it hangs, stop it with `runsingle release --force %s`, else raise --timeout", err, shellquote.Join(c.TaskName))
	case busy.Holder.State == lockdriver.Stale:
		return exitf(status, "skipped: %w; --no-garbage-collect leaves it, so run `runsingle release %s`", err, shellquote.Join(c.TaskName))
	case busy.Holder.Died:
		return exitf(status, "skipped: %w, which has died; it expires in %v, or run `runsingle release --force %s`", err, busy.Holder.ExpiresIn, shellquote.Join(c.TaskName))
	case busy.Holder.Name != c.TaskName:
		return exitf(status, "skipped: %w; rename one task, or see `runsingle init`", err)
	}
	c.log.Debug("skipped: " + err.Error())
	return exitError{status: status}
}

// untilSignal runs fn with a context that a signal to terminate cancels.
func untilSignal(signals <-chan os.Signal, fn func(context.Context) error) (got syscall.Signal, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for {
			select {
			case <-ctx.Done():
				return
			case sig := <-signals:
				if sig != syscall.SIGUSR1 && sig != syscall.SIGUSR2 && sig != syscall.SIGPIPE {
					got = sig.(syscall.Signal)
					cancel()
				}
			}
		}
	}()
	err = fn(ctx)
	cancel()
	<-watched
	return got, err
}
