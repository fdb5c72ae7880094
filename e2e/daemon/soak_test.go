//go:build linux

package daemon

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/runsingle/runsingle/internal/testserver"
)

var (
	soakMessages = flag.Int("soak.messages", 600, "messages in the soak, for each broker; 10000 in full")
	soakSeed     = flag.Uint64("soak.seed", 1, "seed of the soak's names and faults")
)

// One round of faults, in random order, for about this many messages.
const messagesPerRound = 1000

func TestSoak(t *testing.T) {
	eachPrivateBroker(t, func(t *testing.T, r *rig) {
		total, random := *soakMessages, rand.New(rand.NewPCG(*soakSeed, 0))
		store := testserver.MySQL(t)
		r.store = store.NewDatabase(t).URL()
		r.configure("cmd = step {{.name}} {{.id}} 0.005", "task-name = name-{{.name}}", "concurrency = 4", "lease = 3")
		bodies := make([]string, total)
		for i := range bodies {
			bodies[i] = fmt.Sprintf(`{"id":%d,"name":%d}`, i, random.IntN(50))
		}
		r.publish(bodies...)
		daemons := []*process{r.start(), r.start(), r.start()}

		cause := map[string]func(){
			"daemon kills": func() {
				i := random.IntN(len(daemons))
				daemons[i].kill()
				daemons[i] = r.start()
			},
			"store restarts": func() {
				[]func(){store.Stop, store.Kill}[random.IntN(2)]()
				store.Start()
			},
			"broker restarts": func() {
				r.crash()
				r.Start()
			},
		}
		round := []string{"daemon kills", "daemon kills", "daemon kills", "daemon kills", "store restarts"}
		if _, durable := r.broker.(rabbit); durable { // nsqd keeps messages in memory
			round = append(round, "broker restarts")
		}
		var faults []string
		for range max(1, total/messagesPerRound) {
			random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
			faults = append(faults, round...)
		}
		caused := map[string]int{}
		for i, fault := range faults {
			r.await((i+1)*total/(len(faults)+1), "end ")
			cause[fault]()
			caused[fault]++
		}

		defer func() {
			if t.Failed() {
				t.Logf("%d of %d finished, and %d are queued; faults: %q", len(r.finishedSteps()), total, r.backlog(r.topic), faults)
			}
		}()
		r.await(total, "end ")
		testserver.Eventually(t, "every message to have run", func() bool { return len(r.finishedSteps()) == total })
		r.settle()
		r.finishedSteps()
		r.expectKept(r.topic + ".failed")
		t.Logf("%d messages, none lost, no overlap; %d runs cut short, %d repeated; %v",
			total, r.count("start ")-r.count("end "), r.count("end ")-total, caused)
	})
}
