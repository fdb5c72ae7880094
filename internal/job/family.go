package job

import (
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// A family is a command's process group, and all that descends from it.
type family struct {
	leader     int
	leaderGone atomic.Bool
	status     chan syscall.WaitStatus // the leader's
	reaped     chan struct{}           // some orphan has ended
	tether     tether
	groupGone  bool // its number may now be a stranger's

	sole    bool           // every child of this process is the job's
	tag     string         // else an orphan is known by this in its environment
	known   map[int]uint64 // or by having been seen before: pid to start time
	witness process        // what last showed that the job was not over

	strayZombie bool // at the last look, the group had one whose parent is outside it
}

// A process is one line of the system's process table.
type process struct {
	pid, parent, group, session int
	started                     uint64
	zombie, stopped             bool
}

var jobCount atomic.Int64

func start(spec Spec, t *terminal) (f *family, err error) {
	reaper.once.Do(startReaper)
	f = &family{
		status: make(chan syscall.WaitStatus, 1), reaped: make(chan struct{}, 1),
		sole: spec.Signals != nil && !reaper.inherited,
	}
	attr := &syscall.ProcAttr{Env: spec.Env, Files: spec.Files[:], Sys: newProcessAttributes()}
	if !f.sole {
		f.tag = "RUNSINGLE_JOB=" + strconv.Itoa(os.Getpid()) + "." + strconv.FormatInt(jobCount.Add(1), 10)
		attr.Env = SetEnv(attr.Env, f.tag)
	}
	t.prepare(attr.Sys)
	if f.tether, err = newTether(); err != nil {
		return nil, err
	}
	reaper.starting.RLock()
	defer reaper.starting.RUnlock()
	if f.leader, err = spec.Command.forkExec(attr); err != nil {
		f.tether.close()
		return nil, err
	}
	f.tether.tie(f.leader)
	reaper.mu.Lock()
	defer reaper.mu.Unlock()
	reaper.families[f.leader] = f
	nudge(reaper.born)
	return f, nil
}

func (f *family) close() {
	f.tether.close()
	reaper.mu.Lock()
	defer reaper.mu.Unlock()
	if reaper.families[f.leader] == f {
		delete(reaper.families, f.leader)
	}
}

func (f *family) signalGroup(sig syscall.Signal) {
	f.groupGone = f.groupGone || syscall.Kill(-f.leader, sig) == syscall.ESRCH && f.leaderGone.Load()
}

func (f *family) inGroup(p process) bool { return p.group == f.leader && !f.groupGone }

func (f *family) signalAll(signals ...syscall.Signal) {
	members := f.members() // first: the signals will cut lines of descent
	for _, sig := range signals {
		f.signalGroup(sig)
		for _, p := range members {
			if !f.inGroup(p) {
				_ = syscall.Kill(p.pid, sig)
			}
		}
	}
}

// remains reports whether any of the job is alive. A daemon, which has a
// session of its own, counts only if daemons is set.
func (f *family) remains(daemons bool) bool {
	f.signalGroup(0)
	if !hasProcessTable() {
		return !f.groupGone
	}
	session, _ := unix.Getsid(0)
	orphaned, known := hasOrphan(func(its int) bool { return daemons || its == session })
	if f.sole && orphaned {
		return true
	} else if f.groupGone && !daemons && known && !orphaned {
		return false
	}
	counts := func(p process) bool { return daemons || p.session == session }
	if p, found := readProcess(f.witness.pid); found && !p.zombie && p.started == f.witness.started && counts(p) {
		return true
	}
	for range 2 {
		members := f.members()
		if i := slices.IndexFunc(members, counts); i >= 0 {
			f.witness = members[i]
			return true
		}
	}
	// The table can miss a process that forks and exits. The kernel's word on the
	// group stands, unless a zombie that a daemon never reaps explains it.
	return !f.groupGone && !f.strayZombie
}

// members returns the job's live processes.
func (f *family) members() (members []process) {
	self, children := os.Getpid(), map[int][]process{}
	f.strayZombie = false
	for _, p := range processTable() {
		started, seen := f.known[p.pid]
		if p.zombie {
			if f.inGroup(p) && p.parent != self {
				parentGroup, err := syscall.Getpgid(p.parent)
				f.strayZombie = f.strayZombie || err == nil && parentGroup != f.leader
			}
		} else if f.inGroup(p) || seen && started == p.started ||
			p.parent == self && (f.sole || hasInEnvironment(p.pid, f.tag)) {
			members = append(members, p)
		} else {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	f.known = map[int]uint64{}
	for i := 0; i < len(members); i++ {
		f.known[members[i].pid] = members[i].started
		members = append(members, children[members[i].pid]...)
	}
	return members
}

// hasOrphan looks for an adopted process in a session that counts. It saves
// reading the whole table, since the kernel gives orphans to the main thread.
func hasOrphan(counts func(session int) bool) (found, known bool) {
	children, known := childrenOf(os.Getpid())
	return slices.ContainsFunc(children, func(pid int) bool {
		// A child that has ended meanwhile may have left an orphan that is not listed.
		session, err := unix.Getsid(pid)
		return !isCommand(pid) && (err != nil || counts(session))
	}), known
}
