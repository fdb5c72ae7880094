package job

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// A Command is a program that has been found, and its arguments.
type Command struct {
	Path string
	Args []string
}

// A StartError means that a command did not start.
type StartError struct {
	Program string
	Err     error
}

func (e *StartError) Error() string {
	remedy := "check that it is a program or script that this user may execute"
	if e.Status() == 127 {
		remedy = "check its name and #! line, or give its full path"
		if strings.ContainsAny(e.Program, " =") {
			remedy = "there is no shell here, so write sh -c '...' for a command line"
		}
	}
	return fmt.Sprintf("cannot run %q: %v; %s", e.Program, e.Err, remedy)
}

func (e *StartError) Unwrap() error { return e.Err }

// Status is the exit status that a shell would give.
func (e *StartError) Status() int {
	if errors.Is(e.Err, fs.ErrNotExist) {
		return 127
	}
	return 126
}

// Find looks args[0] up as a shell would. Unlike exec.LookPath, it tells "not
// executable" from "not found", and works with no PATH, as under env -i.
// An error is a [*StartError].
func Find(args []string) (Command, error) {
	program, candidates := args[0], []string{args[0]}
	if program != "" && !strings.Contains(program, "/") {
		candidates = filepath.SplitList(cmp.Or(os.Getenv("PATH"), defaultPath))
		for i, dir := range candidates {
			candidates[i] = cmp.Or(dir, ".") + "/" + program
		}
	}
	var problem error = syscall.ENOENT
	for _, path := range candidates {
		var stat unix.Stat_t
		err := unix.Stat(path, &stat)
		switch {
		case err != nil && path != program:
			continue
		case err == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR:
			err = syscall.EISDIR
		case err == nil:
			err = unix.Access(path, unix.X_OK)
		}
		if problem = err; err == nil {
			return Command{path, args}, nil
		}
	}
	return Command{}, &StartError{program, problem}
}

// forkExec gives a script with no #! line to the shell, as execvp does.
func (c Command) forkExec(attr *syscall.ProcAttr) (int, error) {
	pid, err := syscall.ForkExec(c.Path, c.Args, attr)
	if errors.Is(err, syscall.ENOEXEC) && isText(c.Path) {
		return syscall.ForkExec("/bin/sh", append([]string{"sh", "--", c.Path}, c.Args[1:]...), attr)
	}
	return pid, err
}

func isText(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	var head [128]byte
	n, _ := f.Read(head[:])
	return !bytes.ContainsRune(head[:n], 0)
}

// SetEnv returns env with each NAME=VALUE setting in place of any earlier one.
func SetEnv(env []string, settings ...string) []string {
	env = slices.Clone(env)
	for _, setting := range settings {
		name := setting[:strings.IndexByte(setting, '=')+1]
		env = append(slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name) }), setting)
	}
	return env
}
