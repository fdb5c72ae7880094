// Package panics keeps one job's panic from ending the others.
package panics

import (
	"fmt"
	"runtime/debug"
)

// AsError calls fn, and returns a panic in it as an error with its stack.
func AsError(fn func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return fn()
}
