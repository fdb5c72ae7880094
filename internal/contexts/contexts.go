// Package contexts combines contexts.
package contexts

import "context"

// Either returns a child of parent that also ends, with the same cause, when
// other does. Call stop when done with it.
func Either(parent, other context.Context) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	unhook := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		unhook()
		cancel(nil)
	}
}
