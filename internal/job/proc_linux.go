package job

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// hasProcessTable is false if /proc is missing or is another PID namespace's.
var hasProcessTable = sync.OnceValue(func() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
})

func processTable() (table []process) {
	if !hasProcessTable() {
		return nil
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if p, alive := readProcess(pid); alive {
			table = append(table, p)
		}
	}
	return table
}

func readProcess(pid int) (p process, alive bool) {
	if pid == 0 {
		return p, false
	}
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The fields of proc_pid_stat(5), from the one after the program's name.
	const state, parent, group, session, threads, started = 0, 1, 2, 3, 17, 19
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= started {
		return p, false
	}
	p.pid = pid
	p.parent, _ = strconv.Atoi(fields[parent])
	p.group, _ = strconv.Atoi(fields[group])
	p.session, _ = strconv.Atoi(fields[session])
	p.started, _ = strconv.ParseUint(fields[started], 10, 64)
	// A process whose main thread has ended looks like a zombie, and runs on.
	return p, fields[state] != "X" && (fields[state] != "Z" || fields[threads] != "1")
}

func hasInEnvironment(pid int, setting string) bool {
	env, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return slices.Contains(strings.Split(string(env), "\x00"), setting)
}

// mayHaveOrphanIn saves reading the whole table after every job. The kernel
// gives orphans to the main thread.
func mayHaveOrphanIn(session int) bool {
	children, err := os.ReadFile("/proc/self/task/" + strconv.Itoa(os.Getpid()) + "/children")
	for child := range strings.FieldsSeq(string(children)) {
		pid, _ := strconv.Atoi(child)
		// A child that has ended meanwhile may have left an orphan that is not listed.
		if its, err := unix.Getsid(pid); err != nil || its == session && !isCommand(pid) {
			return true
		}
	}
	return err != nil
}
