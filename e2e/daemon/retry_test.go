//go:build linux

package daemon

import (
	"slices"
	"testing"

	"github.com/runsingle/runsingle/queue"
)

func TestOnlyStatus100IsRetriedAndFailuresAreKeptUnchanged(t *testing.T) {
	eachBroker(t, func(t *testing.T, r *rig) {
		r.configure(hooks, "max-attempts = 3", "concurrency = 2")
		r.start()
		r.start()
		broken, stubborn := "{ \"exit\": 3, \"id\":\"broken\", \"n\": 1.50 }\n", `{"id":"stubborn","exit":100}`
		r.publish(broken, stubborn, `{"id":"good"}`)
		r.expectEventsInAnyOrder(append(slices.Repeat([]string{"start stubborn", "end stubborn"}, 3),
			"notify-start stubborn", "notify-fault stubborn 100",
			"notify-start broken", "start broken", "end broken", "notify-fault broken 3",
			"notify-start good", "start good", "end good", "notify-finish good")...)
		r.expectKept(r.topic+".failed", broken, stubborn)
	})
}

func TestRetryThatSucceedsFiresTheFinishHook(t *testing.T) {
	r := onNSQ(t)
	r.write("worker", "note run", "mkdir tried && exit 100", "exit 0")
	r.configure(hooks, "cmd = sh worker", "max-attempts = 5")
	d := r.start()
	r.publish(`{"id":"a"}`)
	r.expectEvents("notify-start a", "run", "run", "notify-finish a")
	expectMatch(t, d.stderr(), `attempt = 2\)`)
}

func TestOneAttemptIsTheDefaultAndZeroMeansOne(t *testing.T) {
	r := onNSQ(t)
	for i, setting := range []string{"", "max-attempts = 0"} {
		r.configure(hooks, setting)
		r.start()
		r.publish(retryOnce)
		r.expectEvents(slices.Repeat([]string{"notify-start a", "start a", "end a", "notify-fault a 100"}, i+1)...)
	}
}

func TestWorkerKilledByASignalIsAFault(t *testing.T) {
	r := onNSQ(t)
	r.configure(hooks, "cmd = sh -c 'kill -TERM $$'")
	r.start()
	r.publish(`{"id":"a"}`)
	r.expectEvents("notify-start a", "notify-fault a 143")
}

func TestFailedTopicCanBeNamedOrTurnedOff(t *testing.T) {
	eachBroker(t, func(_ *testing.T, r *rig) {
		for _, shelf := range []string{r.topic + "-shelf", ""} {
			r.configure(`failed-topic = "` + shelf + `"`)
			r.start()
			r.publish(`{"id":"a","exit":1}`)
			r.awaitOutcome(1, queue.Failed)
			r.settle()
		}
		r.expectKept(r.topic+"-shelf", `{"id":"a","exit":1}`)
		r.expectKept(r.topic + ".failed")
	})
}

func TestWaitingRetriesDoNotPauseTheTopic(t *testing.T) {
	eachBroker(t, func(t *testing.T, r *rig) {
		r.configure("max-attempts = 2", "retry-delay = 10m")
		r.publish(append(jobs("sick", 8, `,"exit":100`), jobs("healthy", 2, "")...)...)
		r.start()
		r.await(2, "end healthy")
		if runs := r.count("start sick"); runs != 8 {
			t.Errorf("the jobs that must wait ran %d times, want 8", runs)
		}
	})
}

// nsqd hands out its deferred messages at once after a restart.
func TestRetryDelayOutlastsARestartOfNSQD(t *testing.T) {
	r := onNSQ(t)
	r.configure("max-attempts = 2", "retry-delay = 10m")
	r.start()
	r.publish(retryOnce)
	r.awaitOutcome(1, queue.Retried)
	r.crash()
	r.Start()
	r.awaitOutcome(1, queue.Postponed)
	if runs := r.count("start a"); runs != 1 {
		t.Errorf("it ran %d times before its delay was over", runs)
	}
}
