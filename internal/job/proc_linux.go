package job

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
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
		if p, found := readProcess(pid); found {
			table = append(table, p)
		}
	}
	return table
}

func readProcess(pid int) (p process, found bool) {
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
	p.zombie = fields[state] == "X" || fields[state] == "Z" && fields[threads] == "1"
	p.stopped = fields[state] == "T"
	return p, true
}

func hasInEnvironment(pid int, setting string) bool {
	env, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return slices.Contains(strings.Split(string(env), "\x00"), setting)
}

// childrenOf returns the children of a process's main thread, if the kernel tells.
func childrenOf(pid int) (children []int, known bool) {
	id := strconv.Itoa(pid)
	text, err := os.ReadFile("/proc/" + id + "/task/" + id + "/children")
	for field := range strings.FieldsSeq(string(text)) {
		child, _ := strconv.Atoi(field)
		children = append(children, child)
	}
	return children, err == nil
}
