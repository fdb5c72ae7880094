package job

import (
	"errors"
	"sync"
	"syscall"
)

// One goroutine waits for all children: commands, and the orphans that this
// process adopts as a subreaper or as PID 1.
var reaper struct {
	once      sync.Once
	inherited bool          // the process had children before its first job
	born      chan struct{} // there is a child again

	// Shared while a command is started and not yet listed.
	starting sync.RWMutex
	mu       sync.Mutex
	families map[int]*family // by leader
}

func startReaper() {
	adoptOrphans()
	_, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
	reaper.inherited = err == nil
	reaper.born = make(chan struct{}, 1)
	reaper.families = map[int]*family{}
	go reap()
}

func reap() {
	for range reaper.born {
		for {
			var status syscall.WaitStatus
			pid, err := syscall.Wait4(-1, &status, syscall.WUNTRACED, nil)
			if errors.Is(err, syscall.ECHILD) {
				break
			}
			if err == nil && !report(pid, status) {
				reaper.starting.Lock() // it may be a command that ended at once
				reported := report(pid, status)
				reaper.starting.Unlock()
				if !reported {
					wakeFamilies()
				}
			}
		}
	}
}

// report passes the status on if pid is a running command.
func report(pid int, status syscall.WaitStatus) bool {
	reaper.mu.Lock()
	f := reaper.families[pid]
	reaper.mu.Unlock()
	if f == nil || f.leaderGone.Load() {
		return false
	}
	f.leaderGone.Store(!status.Stopped())
	f.status <- status
	return true
}

func wakeFamilies() {
	reaper.mu.Lock()
	defer reaper.mu.Unlock()
	for _, f := range reaper.families {
		nudge(f.reaped)
	}
}

func isCommand(pid int) bool {
	reaper.mu.Lock()
	defer reaper.mu.Unlock()
	return reaper.families[pid] != nil
}

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
