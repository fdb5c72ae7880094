//go:build linux

package daemon

import (
	"flag"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"testing"

	"github.com/runsingle/runsingle/internal/testserver"
)

const (
	exitUsage       = 64
	exitBadData     = 65
	exitUnavailable = 69
	exitConfig      = 78
)

func TestMain(m *testing.M) {
	// Most of the time goes on waiting for timeouts. The command line overrides this.
	_ = flag.Set("test.parallel", "10")
	if signal.Ignored(syscall.SIGHUP) { // as under nohup; daemons would inherit that
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	testserver.Main(m)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectMatch(t testing.TB, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("no %#q in:\n%.4000s", pattern, text)
		}
	}
}
