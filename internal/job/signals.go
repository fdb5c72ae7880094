package job

import (
	"os"
	"os/signal"
	"syscall"
)

// Notify catches the signals that a stand-in for a job must handle. HUP or INT
// that was ignored at start, as under nohup, stays ignored for the job too.
// SIGPIPE is caught so that a message to a closed stderr is not fatal.
func Notify() <-chan os.Signal {
	signals := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{
		syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGPIPE,
	} {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	return signals
}
