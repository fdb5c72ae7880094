package job

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// A terminal makes the job's process group and this process's act as one
// towards the shell. A nil terminal, as under cron, does nothing.
type terminal struct {
	fd        int
	signals   chan os.Signal // TSTP and CONT
	wanted    bool           // the job is to have it whenever we are in the foreground
	lent      bool
	suspended bool // we passed on a TSTP
}

func openTerminal() *terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	// In a pipeline a neighbour such as a pager needs the terminal, so there
	// the job gets it only once it asks.
	t := &terminal{fd: fd, signals: make(chan os.Signal, 4), wanted: foreground(0) >= 0 && foreground(1) >= 0}
	signal.Notify(t.signals, syscall.SIGTSTP, syscall.SIGCONT)
	return t
}

// foreground returns the terminal's foreground group, or -1 if fd is not it.
func foreground(fd int) int {
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	if err != nil {
		return -1
	}
	return group
}

func (t *terminal) ours() bool { return foreground(t.fd) == syscall.Getpgrp() }

func (t *terminal) events() <-chan os.Signal {
	if t == nil {
		return nil
	}
	return t.signals
}

func (t *terminal) prepare(attr *syscall.SysProcAttr) {
	if t != nil && t.wanted && t.ours() {
		attr.Foreground, attr.Ctty, t.lent = true, t.fd, true
	}
}

func (t *terminal) give(group int) {
	// Else this would stop us. The job has started, so does not inherit it.
	signal.Ignore(syscall.SIGTTOU)
	_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group)
}

func (t *terminal) takeBack() {
	if t.lent {
		t.lent = false
		t.give(syscall.Getpgrp())
	}
}

// commandEnded lets the keys reach this process again: what is left of the job
// is in the background, and would swallow them.
func (t *terminal) commandEnded() {
	if t != nil {
		t.wanted = false
		t.takeBack()
	}
}

func (t *terminal) close() {
	if t != nil {
		t.takeBack()
		signal.Stop(t.signals)
		_ = unix.Close(t.fd)
	}
}

func (t *terminal) suspend(job *family) {
	t.suspended = true
	job.signalGroup(syscall.SIGTSTP)
}

func (t *terminal) resume(job *family) {
	if t.wanted && t.ours() {
		t.lent = true
		t.give(job.leader)
	}
	job.signalGroup(syscall.SIGCONT)
}

// jobStopped stops this process too, since that is what the shell watches.
func (t *terminal) jobStopped(job *family, sig syscall.Signal) {
	if t == nil {
		return
	}
	asked := sig == syscall.SIGTTIN || sig == syscall.SIGTTOU
	hadIt, suspended := t.lent, t.suspended
	t.wanted, t.suspended = t.wanted || asked, false
	session, _ := unix.Getsid(0)
	switch {
	case !asked && !hadIt && !suspended: // someone else's doing
	case asked && t.ours(), !asked && session == syscall.Getpgrp(): // or no shell to resume us
		t.resume(job)
	case asked:
		t.lent = false
		_ = syscall.Kill(0, syscall.SIGTTIN)
	case hadIt: // Ctrl-Z reached only the job
		t.takeBack()
		_ = syscall.Kill(0, syscall.SIGSTOP)
	default:
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	}
}

// jobInterrupted gives a calling script the Ctrl-C that only the job got.
func (t *terminal) jobInterrupted(sig syscall.Signal, passedOn bool) {
	if t != nil && t.lent && sig == syscall.SIGINT && !passedOn {
		_ = syscall.Kill(0, sig)
	}
}
