//go:build !linux

package job

import (
	"syscall"
	"time"
)

// Outside Linux a job is its process group and no more, and nothing acts for
// a process that is dead or frozen.

func adoptOrphans()                              {}
func newProcessAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

type tether struct{}

func newTether() (tether, error) { return tether{}, nil }
func (tether) tie(int)           {}
func (tether) close()            {}

type watchdog struct{}

func newWatchdog() (watchdog, error) { return watchdog{}, nil }
func (watchdog) set(time.Duration)   {}
func (watchdog) close()              {}

func hasProcessTable() bool             { return false }
func processTable() []process           { return nil }
func readProcess(int) (process, bool)   { return process{}, false }
func hasInEnvironment(int, string) bool { return false }
func childrenOf(int) ([]int, bool)      { return nil, false }
