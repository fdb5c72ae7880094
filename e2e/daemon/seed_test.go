//go:build linux

package daemon

import (
	"testing"
	"time"

	"github.com/runsingle/runsingle/internal/testserver/brokers"
	"github.com/runsingle/runsingle/queue"
)

const seedA, seedB = `seed = {"id":"a"}`, `seed = {"id":"b"}`

func TestRestartsExtraDaemonsAndCopiesDoNotMultiplyASeed(t *testing.T) {
	eachBroker(t, func(_ *testing.T, r *rig) {
		r.configure(seedA, seedB, "repeat-after = 2h", "concurrency = 3") // beyond nsqd's limit for a delay
		for range 2 {
			for range 3 {
				r.start().awaitHealth(true)
			}
			r.await(2, "end ")
			r.publish(`{"id":"a"}`, `{"id":"a"}`)
			r.awaitOutcome(2, queue.Duplicate)
			r.expectEventsInAnyOrder("start a", "end a", "start b", "end b")
		}
	})
}

// A slow machine can only make the runs fewer.
func TestSeedRestsBetweenRunsHoweverManyDaemonsHaveIt(t *testing.T) {
	const interval, runs = 700 * time.Millisecond, 5
	eachBroker(t, func(t *testing.T, r *rig) {
		if _, isNSQ := r.broker.(nsqd); isNSQ {
			r.broker = startNSQD(t, brokers.NSQDOptions{MaxReqTimeout: interval / 10})
		}
		r.configure(seedA, "repeat-after = "+interval.String(), "concurrency = 2")
		begun := time.Now()
		for range 3 {
			r.start()
		}
		r.await(runs, "start a")
		if took := time.Since(begun); took < (runs-1)*interval {
			t.Errorf("%d runs took only %v", runs, took)
		}
	})
}

func TestFailedRunDoesNotEndASeedsLoop(t *testing.T) {
	eachBroker(t, func(_ *testing.T, r *rig) {
		r.configure(hooks, `seed = {"id":"a","exit":3}`, `seed = {"id":"b","exit":100}`, "max-attempts = 2", "repeat-after = 0.3")
		r.start()
		r.await(3, "notify-fault a 3")
		r.await(3, "notify-fault b 100")
	})
}

func TestPurgedQueueDoesNotEndASeedsLoop(t *testing.T) {
	eachBroker(t, func(_ *testing.T, r *rig) {
		r.configure(seedA, "repeat-after = 0.5")
		r.start()
		for range 2 {
			r.await(r.count("end a")+1, "end a")
			r.purge(r.topic)
		}
		r.await(r.count("end a")+2, "end a")
	})
}

func TestRemovedSeedStops(t *testing.T) {
	eachBroker(t, func(t *testing.T, r *rig) {
		r.configure(seedA, seedB, "repeat-after = 0.3")
		d := r.start()
		r.await(2, "end a")
		d.stop()
		r.configure(seedB, "repeat-after = 0.3")
		r.start()
		r.await(r.count("end b")+2, "end b") // by now a copy left in the queue has run
		before := r.count("start a")
		r.await(r.count("end b")+4, "end b")
		if after := r.count("start a"); after != before {
			t.Errorf("it ran %d more times", after-before)
		}
	})
}

func TestPerHostSeedHasALoopOnEachHost(t *testing.T) {
	eachBroker(t, func(_ *testing.T, r *rig) {
		for _, host := range []string{"one", "two", "one"} {
			r.startHost(host, "seed = {}", "repeat-after = 1h")
		}
		r.expectEventsInAnyOrder("start one", "end one", "start two", "end two")
	})
}
