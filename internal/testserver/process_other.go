//go:build !linux && !freebsd

package testserver

import "syscall"

// dieWithParent has no means here: a server outlives a test binary that is killed.
func dieWithParent() *syscall.SysProcAttr { return nil }
