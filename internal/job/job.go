// Package job runs a command under a lock, and sees to it that no part of the
// command outlives the lock.
//
// It reaps every child of the process, so a program that uses it must not
// start processes in any other way.
package job

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/runsingle/runsingle/lockdriver"
)

// DefaultGrace is the usual time between TERM and KILL.
const DefaultGrace = 10 * time.Second

const (
	// How long before the lock's deadline the job is killed, and, if this
	// process is frozen and cannot do that, the process itself.
	killMargin     = 300 * time.Millisecond
	watchdogMargin = 100 * time.Millisecond

	// Leaving the job by setsid sends no signal, so what remains is polled.
	stoppingPoll  = 20 * time.Millisecond
	lingeringPoll = 500 * time.Millisecond
)

// ErrTimeout is Result.Stopped for a job that outlived Spec.KillAfter.
var ErrTimeout = errors.New("timed out")

var errSignalled = errors.New("signalled")

// A Spec describes a job.
type Spec struct {
	Command Command
	Env     []string
	// Files are the descriptors to use as stdin, stdout and stderr.
	Files [3]uintptr

	// Lock is what the job must not outlive. It may be nil.
	Lock      *lockdriver.Lock
	Grace     time.Duration
	KillAfter time.Duration // 0 is never

	// Signals, from [Notify], makes this process a stand-in for its one job:
	// signals are passed on, and the terminal is shared.
	Signals <-chan os.Signal
}

// A Result says how a job ended.
type Result struct {
	// Status is the command's exit status, or 128 plus the signal.
	Status int
	// Interrupted is set if the command died of SIGINT.
	Interrupted bool
	// Stopped is why Run stopped the job, if it did so other than for a
	// signal: ErrTimeout, or the cause from the lock's context or Run's own.
	Stopped error
}

// Run runs the job and returns when all of it has ended. It stops the job if
// ctx ends, the lock is lost or time runs out. An error is a [*StartError].
func Run(ctx context.Context, spec Spec) (Result, error) {
	r := &run{Spec: spec, disarm: func() {}}
	held := context.Background()
	if spec.Lock != nil {
		held = spec.Lock.Context()
	}
	for _, c := range []context.Context{held, ctx} {
		if c.Err() != nil {
			return Result{Stopped: context.Cause(c)}, nil
		}
	}
	if err := r.watchLock(); err != nil {
		return Result{}, &StartError{spec.Command.Args[0], err}
	}
	defer r.disarm()
	if spec.Signals != nil {
		r.terminal = openTerminal()
		defer r.terminal.close()
	}
	var err error
	if r.family, err = start(spec, r.terminal); err != nil {
		return Result{}, &StartError{spec.Command.Args[0], err}
	}
	defer r.family.close()
	r.supervise(ctx, held)
	return r.result, nil
}

type run struct {
	Spec
	family   *family
	terminal *terminal
	deadline atomic.Pointer[time.Time]
	disarm   func()

	result      Result
	exited      bool           // the command has; the rest of the job may not have
	interrupted syscall.Signal // the last INT, HUP or QUIT passed on
	graceEnds   time.Time      // set once stopping
}

// watchLock keeps r.deadline and a watchdog in step with the lock.
func (r *run) watchLock() error {
	if r.Lock == nil {
		return nil
	}
	dog, err := newWatchdog()
	if err != nil {
		return err
	}
	r.Lock.WatchDeadline(func(deadline time.Time) {
		r.deadline.Store(&deadline)
		dog.set(time.Until(deadline) - watchdogMargin)
	})
	r.disarm = sync.OnceFunc(func() {
		r.Lock.WatchDeadline(nil)
		dog.close()
	})
	return nil
}

func (r *run) supervise(ctx, held context.Context) {
	var timeout <-chan time.Time
	if r.KillAfter > 0 {
		timeout = time.After(r.KillAfter)
	}
	aborted, lost := ctx.Done(), held.Done()
	var poll <-chan time.Time
	for pause := time.Millisecond; ; {
		select {
		case status := <-r.family.status:
			r.changed(status)
		case <-r.family.reaped:
		case <-poll:
			pause = min(2*pause, lingeringPoll)
		case sig := <-r.Signals:
			r.pass(sig.(syscall.Signal))
		case sig := <-r.terminal.events():
			r.pass(sig.(syscall.Signal))
		case <-r.terminal.lookAgain():
			if r.family.hasStoppedChild() {
				r.stopped(syscall.SIGTTIN)
			}
		case <-timeout:
			r.stop(ErrTimeout)
		case <-aborted:
			aborted = nil
			r.stop(context.Cause(ctx))
		case <-lost:
			lost = nil
			r.stop(context.Cause(held))
		}
		stopping := !r.graceEnds.IsZero()
		if stopping && r.mustKill() {
			r.family.signalAll(syscall.SIGKILL)
			r.disarm() // it could do no more than this
		}
		switch {
		case r.exited && !r.family.remains(stopping):
			return
		case stopping:
			poll = time.After(min(pause, stoppingPoll))
		case r.exited:
			r.terminal.commandEnded()
			poll = time.After(pause)
		}
	}
}

func (r *run) changed(status syscall.WaitStatus) {
	if status.Stopped() {
		r.stopped(status.StopSignal())
		return
	}
	r.exited, r.result.Status = true, status.ExitStatus()
	if status.Signaled() {
		r.result.Status, r.result.Interrupted = 128+int(status.Signal()), status.Signal() == syscall.SIGINT
	}
	// A shell's background children ignore these signals, and those in other
	// groups never get them. What ended the command was meant for them too.
	switch sig := syscall.Signal(r.result.Status - 128); sig {
	case syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGTERM:
		if r.result.Interrupted && sig != r.interrupted {
			r.terminal.shareInterrupt()
		}
		if status.Signaled() || sig == r.interrupted || r.terminal.isLent() {
			r.stop(errSignalled)
		}
	}
}

func (r *run) stopped(sig syscall.Signal) {
	if hopeless := r.terminal.jobStopped(r.family, sig); hopeless {
		r.stopFor(syscall.SIGHUP)
	}
}

// stopFor stops the job for a signal. A command that has ended cannot report
// that, and its success would hide that the rest was cut short.
func (r *run) stopFor(sig syscall.Signal) {
	if r.exited && r.result.Status == 0 && r.graceEnds.IsZero() {
		r.result.Status = 128 + int(sig)
	}
	r.stop(errSignalled)
}

func (r *run) pass(sig syscall.Signal) {
	switch sig {
	case syscall.SIGPIPE:
	case syscall.SIGTERM:
		r.stopFor(sig)
	case syscall.SIGCONT:
		r.terminal.resume(r.family)
	case syscall.SIGTSTP:
		r.terminal.suspend(r.family)
		if r.exited { // so nothing will report that it has stopped
			r.stopped(sig)
		}
	case syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT:
		r.interrupted = sig
		r.family.signalGroup(sig)
		if r.exited { // as in changed, what is left would ignore it
			r.stopFor(sig)
		}
	default:
		r.family.signalGroup(sig)
	}
}

func (r *run) stop(why error) {
	if !r.graceEnds.IsZero() {
		return
	}
	if !errors.Is(why, errSignalled) {
		r.result.Stopped = why
	}
	r.graceEnds = time.Now().Add(r.Grace)
	r.family.signalAll(syscall.SIGTERM, syscall.SIGCONT)
}

func (r *run) mustKill() bool {
	deadline := r.deadline.Load()
	return time.Until(r.graceEnds) <= 0 || deadline != nil && time.Until(*deadline) <= killMargin
}
