package file

import (
	"golang.org/x/sys/unix"

	"github.com/runsingle/runsingle/lockdriver"
)

// Guard and claim are open-file-description locks on two different bytes.
// Unlike flock, these can be tested without being taken.
const (
	guardByte = iota
	claimByte
)

func (h handle) setLock(at int64, kind int16) error {
	return unix.FcntlFlock(uintptr(h.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Start: at, Len: 1})
}

func (h handle) tryGuard() error { return h.setLock(guardByte, unix.F_WRLCK) }
func (h handle) unguard()        { _ = h.setLock(guardByte, unix.F_UNLCK) }
func (h handle) claim() error    { return h.fail("lock", h.setLock(claimByte, unix.F_WRLCK)) }
func (h handle) sync() error     { return unix.Fdatasync(h.fd) }

func (h handle) owner() (lockdriver.Liveness, error) {
	probe := unix.Flock_t{Type: unix.F_RDLCK, Start: claimByte, Len: 1}
	if err := unix.FcntlFlock(uintptr(h.fd), unix.F_OFD_GETLK, &probe); err != nil {
		return lockdriver.Unknown, h.fail("lock", err)
	}
	if probe.Type == unix.F_UNLCK {
		return lockdriver.Dead, nil
	}
	return lockdriver.Alive, nil
}
