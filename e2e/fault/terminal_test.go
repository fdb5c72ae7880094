//go:build linux

package fault

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/kballard/go-shellquote"

	"github.com/runsingle/runsingle/internal/testserver"
)

const ctrlC, ctrlZ = "\x03", "\x1a"

var suspended = []int{128 + int(syscall.SIGSTOP), 128 + int(syscall.SIGTSTP)}

// A terminal is an interactive shell on a pseudo-terminal. Its run's output is the screen.
type terminal struct {
	*run
	keyboard io.Writer
	prompts  int
}

// openTerminal starts a shell in which `locked SCRIPT` runs a script under the task's lock.
func (k task) openTerminal() *terminal {
	k.t.Helper()
	master, slave, err := pty.Open()
	must(k.t, err)
	defer slave.Close()
	k.t.Cleanup(func() { _ = master.Close() })

	argv := k.argv("", "--grace=0.2")
	shell := k.prepare("bash", "--norc", "--noprofile", "--noediting", "+o", "history", "-i")
	shell.cmd.Env = append(shell.cmd.Env, "PS1=[status $?]\n",
		"LOCKED=#!/bin/sh\nexec "+shellquote.Join(argv[:len(argv)-1]...)+` "$1"`)
	shell.cmd.Stdin, shell.cmd.Stdout, shell.cmd.Stderr = slave, slave, slave
	shell.cmd.SysProcAttr.Setctty = true
	shell.launch()
	screen, err := os.OpenFile(shell.output, os.O_WRONLY, 0)
	must(k.t, err)
	go func() {
		defer screen.Close()
		_, _ = io.Copy(screen, master)
	}()

	term := &terminal{run: shell, keyboard: master}
	term.expectStatus(0)
	// The shell writes the file: one that this process had open could be busy in a forked child.
	term.press(`stty -echo; echo "$LOCKED" >locked; chmod +x locked; PATH=$PWD:$PATH` + "\n")
	term.expectStatus(0)
	return term
}

func (term *terminal) press(keys string) {
	_, err := io.WriteString(term.keyboard, keys)
	must(term.t, err)
}

// expectStatus waits for the next prompt, which shows the last command's exit status.
func (term *terminal) expectStatus(allowed ...int) {
	term.t.Helper()
	term.prompts++
	var prompts []string
	testserver.Eventually(term.t, "a prompt", func() bool {
		prompts = strings.Split(term.printed(), "[status ")
		return len(prompts) > term.prompts && strings.Contains(prompts[term.prompts], "]")
	})
	var status int
	if _, err := fmt.Sscanf(prompts[term.prompts], "%d]", &status); err != nil || !slices.Contains(allowed, status) {
		term.t.Fatalf("want status %v at prompt %d of:\n%s", allowed, term.prompts, term.printed())
	}
}

func TestTerminalInput(t *testing.T) {
	onEachStore(t, func(t *testing.T, k task) {
		term := k.openTerminal()
		const ask = `echo asking >/dev/tty; read line </dev/tty; echo "got $line" >/dev/tty`
		for i, command := range []string{
			`locked '` + ask + `'`,
			`locked '` + ask + `' | cat`,
			`locked 'exec timeout 300 sh -c '\''` + ask + `'\' | cat`,
			`true | locked '` + ask + `'`,
			`locked 'stty sane -echo; ` + ask + `' >/dev/null`,
			// A pager beside the job keeps the terminal, and a calling script gets it back.
			`locked 'echo; exec yes' | { read started; ` + ask + `; }`,
			`sh -c 'locked true; ` + ask + `'`,
		} {
			term.press(strings.Replace(command, "asking", fmt.Sprint("asking ", i), 1) + "\n")
			term.awaitOutput(fmt.Sprint("asking ", i))
			term.press(fmt.Sprintln("answer", i))
			term.expectStatus(0)
			term.expectOutput(fmt.Sprint("got answer ", i))
			k.expectFree()
		}
	})
}

func TestJobThatCanNeverGetTheTerminalIsStopped(t *testing.T) {
	onEachStore(t, func(t *testing.T, k task) {
		term := k.openTerminal()
		term.press(`( { locked 'beat main; cat /dev/tty'; echo "ended $?"; } & )` + "\n")
		term.expectStatus(0)
		term.awaitProcesses(1)
		term.finish()
		term.awaitOutput("ended 143")
		k.expectFree()
	})
}

func TestCtrlC(t *testing.T) {
	onEachStore(t, func(t *testing.T, k task) {
		const job = `locked 'beat child & setsid beat session & exec beat main'`
		const trapping = `locked 'trap "exit 130" INT; beat child & setsid beat session & beat main & wait'`
		const loop = "for i in 1 2; do " + job + "; done"
		for _, command := range []string{job, "true | " + job, "cat | " + job + " | cat", trapping, loop, shellquote.Join("bash", "-c", loop)} {
			term := k.openTerminal()
			term.press(command + "\n")
			term.awaitProcesses(3)
			term.press(ctrlC)
			term.expectStatus(130)
			term.expectJobGone()
			k.expectFree()
		}
	})
}

func TestCtrlZ(t *testing.T) {
	onEachStore(t, func(t *testing.T, k task) {
		const job = `locked 'beat main; read line </dev/tty; echo "got $line"'`
		for _, command := range []string{job, job + " | cat", shellquote.Join("sh", "-c", job+"; :")} {
			term := k.openTerminal()
			term.press(command + "\n")
			term.awaitProcesses(1)
			suspend := func() {
				term.press(ctrlZ)
				term.expectStatus(suspended...)
				testserver.Eventually(t, "the job to stop", func() bool { return state(term.processes()["main"]) == 'T' })
				k.expectHeld()
			}

			suspend()
			term.press("fg\n")
			k.awaitBeats()
			suspend()
			term.press("bg\n")
			term.expectStatus(0)
			k.awaitBeats()

			// The job now reads the terminal from the background, and must wait for fg.
			term.finish()
			term.press(`until [ -n "$(jobs -s)" ]; do sleep 0.05; done` + "\n")
			term.expectStatus(0)
			term.press("fg\nanswer\n")
			term.expectStatus(0)
			term.expectOutput("got answer")
			k.expectFree()
		}
	})
}

func TestBackgroundRunLeavesTheTerminalAlone(t *testing.T) {
	onEachStore(t, func(t *testing.T, k task) {
		term := k.openTerminal()
		term.press("locked 'beat main' &\n")
		term.expectStatus(0)
		term.awaitProcesses(1)
		term.press("(exit 3)\n")
		term.expectStatus(3)
		term.finish()
		term.press("wait $!\n")
		term.expectStatus(0)
		k.expectFree()
	})
}

func TestKeysStillWorkWhenOnlyABackgroundChildIsLeft(t *testing.T) {
	onEachStore(t, func(t *testing.T, k task) {
		term := k.openTerminal()
		term.press(`locked 'beat child & echo "beating shell $$"'` + "\n")
		term.awaitProcesses(2)
		awaitWrapperInForeground := func() {
			testserver.Eventually(t, "the wrapper to have the terminal", func() bool {
				return !alive(term.processes()["shell"]) && slices.ContainsFunc(term.children(), func(line string) bool {
					return strings.Contains(line, "+")
				})
			})
		}
		awaitWrapperInForeground()
		term.press(ctrlZ)
		term.expectStatus(suspended...)
		term.press("fg\n")
		awaitWrapperInForeground()
		k.awaitBeats()
		term.press(ctrlC)
		term.expectStatus(130)
		term.expectJobGone()
		k.expectFree()
	})
}
