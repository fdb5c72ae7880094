//go:build linux

package fault

import (
	"flag"
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/runsingle/runsingle/internal/testserver"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for leases, so more of them fit than there are processors.
	// The command line is parsed later and overrides this.
	if err := flag.Set("test.parallel", "12"); err != nil {
		panic(err)
	}
	// Jobs would inherit a signal that is ignored here, as under nohup; a handled one is reset.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	testserver.Main(m)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
