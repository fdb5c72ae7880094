//go:build linux

package daemon

import (
	"syscall"
	"testing"
	"time"

	"github.com/runsingle/runsingle/internal/testserver"
	"github.com/runsingle/runsingle/queue"
)

// busyDaemon returns a daemon whose job "a" lasts until letGo.
func (r *rig) busyDaemon(settings ...string) *process {
	r.configure(append([]string{hooks}, settings...)...)
	r.hold("a")
	d := r.start()
	r.publish(`{"id":"a"}`)
	r.await(1, "start a")
	return d
}

var ranOnce = []string{"notify-start a", "start a", "end a", "notify-finish a"}

// expectRerun checks that a new daemon finishes job "a" as its first attempt.
func (r *rig) expectRerun() {
	r.t.Helper()
	r.letGo("a")
	d := r.start()
	r.expectEvents("notify-start a", "start a", "start a", "end a", "notify-finish a")
	expectMatch(r.t, d.stderr(), `attempt = 1\)`)
	r.expectKept(r.topic + ".failed")
}

func TestSignalDrains(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGHUP} {
		t.Run(sig.String(), func(t *testing.T) {
			eachBroker(t, func(t *testing.T, r *rig) {
				d := r.busyDaemon()
				r.publish(`{"id":"waiting"}`)
				must(t, syscall.Kill(-d.cmd.Process.Pid, sig)) // its whole group, as a terminal would
				d.awaitLog("draining")
				r.letGo("a")
				d.expectExit(0)
				r.expectKept(r.topic, `{"id":"waiting"}`)
				r.expectEvents(ranOnce...)
			})
		})
	}
}

// go-nsq's own consumer gives up after 30 seconds.
func TestDrainHasNoTimeLimit(t *testing.T) {
	r := onNSQ(t)
	d := r.busyDaemon()
	d.signal(syscall.SIGTERM)
	time.Sleep(32 * time.Second)
	r.letGo("a")
	d.expectExit(0)
	r.expectEvents(ranOnce...)
}

func TestSecondSignalStopsWorkersAndRequeues(t *testing.T) {
	eachBroker(t, func(_ *testing.T, r *rig) {
		d := r.busyDaemon()
		d.signal(syscall.SIGTERM)
		d.awaitLog("draining")
		d.stop()
		r.awaitWorkerGone(r.workerPID("a"))
		r.expectRerun()
	})
}

// By default systemd signals every process of a service.
func TestSignalToDaemonAndWorkerRequeuesAndReleases(t *testing.T) {
	eachBroker(t, func(t *testing.T, r *rig) {
		r.store = testserver.NewStore(t, "mysql")
		d, worker := r.busyDaemon("timeout = 1h"), r.workerPID("a")
		d.signal(syscall.SIGTERM)
		must(t, syscall.Kill(-worker, syscall.SIGTERM))
		d.expectExit(0)
		r.expectRerun()
	})
}

func TestKilledDaemonLeavesNoWorkerAndItsMessageRunsAgain(t *testing.T) {
	eachBroker(t, func(_ *testing.T, r *rig) {
		r.write("parent", "job a &", "wait")
		d := r.busyDaemon("cmd = sh parent", `[topic "`+r.topic+`-other"]`, "cmd = true", "notify-finish = true")
		// A worker's children are covered once its start is over, which reaping another waits for.
		r.publishTo(r.topic+"-other", "{}")
		d.awaitLog("notify-finish command")
		d.kill()
		r.awaitWorkerGone(r.workerPID("a"))
		r.expectRerun()
	})
}

func TestAttemptsOutlastTheDaemon(t *testing.T) {
	eachBroker(t, func(_ *testing.T, r *rig) {
		r.configure(hooks, "max-attempts = 2", "retry-delay = 1")
		d := r.start()
		r.publish(retryOnce)
		r.awaitOutcome(1, queue.Retried)
		d.stop()
		r.start()
		r.expectEvents(append([]string{"notify-start a"}, bothAttempts...)...)
	})
}
