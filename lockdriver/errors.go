package lockdriver

import (
	"errors"
	"fmt"

	"github.com/runsingle/runsingle/internal/retry"
)

// Test for these with [errors.Is]. Busy, lost and unavailable exclude each
// other.
var (
	// ErrBusy means that someone else has the lock. The error is a
	// [*BusyError], which says who.
	ErrBusy = errors.New("lock busy")
	// ErrLost means that a lock was held and can no longer be relied on.
	ErrLost = errors.New("lock lost")
	// ErrUnavailable means that the store gave no usable answer.
	ErrUnavailable = retry.ErrUnavailable
	// ErrInvalid means a bad name or option. The store was not asked.
	ErrInvalid = errors.New("invalid")

	// ErrRefused is for drivers to wrap around an answer that will not
	// change, such as a wrong password, so that it is not retried.
	ErrRefused = retry.ErrRefused
)

// A BusyError says who has the lock that was asked for.
type BusyError struct {
	Name   string
	Holder Holder
}

func (e *BusyError) Error() string {
	text := fmt.Sprintf("lock %q is %s", e.Name, e.Holder)
	if e.Holder.Name != e.Name {
		text += fmt.Sprintf(" as %q, which the store's collation treats as the same name", e.Holder.Name)
	}
	return text
}

// Unwrap returns [ErrBusy].
func (e *BusyError) Unwrap() error { return ErrBusy }
