package job

import (
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// This file has the kernel act for a process that is dead or frozen.

func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// Pdeathsig covers the command until the tether is tied.
func newProcessAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// A tether kills a process group when this process dies. It is a socket pair
// whose ends each signal the group when the other closes.
type tether [2]int

func newTether() (tether, error) {
	t, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return t, os.NewSyscallError("socketpair", err)
	}
	tether(t).set(unix.F_SETSIG, int(unix.SIGKILL))
	tether(t).set(unix.F_SETFL, unix.O_ASYNC)
	return t, nil
}

func (t tether) set(command, value int) {
	for _, fd := range t {
		_, _ = unix.FcntlInt(uintptr(fd), command, value)
	}
}

func (t tether) tie(group int) { t.set(unix.F_SETOWN, -group) }

func (t tether) close() {
	t.set(unix.F_SETOWN, 0)
	for _, fd := range t {
		_ = unix.Close(fd)
	}
}

// A watchdog is a kernel timer that kills this process, even while it is
// stopped. The tether then kills the job.
type watchdog int32

func newWatchdog() (w watchdog, err error) {
	event := struct { // struct sigevent, with SIGEV_SIGNAL, which is 0
		value          uintptr
		signal, notify int32
		_              [56]byte
	}{signal: int32(unix.SIGKILL)}
	// The store's clock runs on while this machine sleeps, and so does this one.
	if _, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&w))); errno != 0 {
		return w, os.NewSyscallError("timer_create", errno)
	}
	return w, nil
}

func (w watchdog) set(after time.Duration) {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(max(after, time.Millisecond)))}
	_, _, _ = unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(w), 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0)
}

func (w watchdog) close() { _, _, _ = unix.Syscall(unix.SYS_TIMER_DELETE, uintptr(w), 0, 0) }
