package daemon

import (
	"context"
	"net/http"
	"strings"

	"github.com/VictoriaMetrics/metrics"

	"github.com/runsingle/runsingle/queue"
)

type meters struct{ set *metrics.Set }

func newMeters() *meters {
	metrics.ExposeMetadata(true)
	return &meters{metrics.NewSet()}
}

// watch hooks into the topic's config. Every series exists from the start, so
// that a monitor sees the first failure as an increase.
func (m *meters) watch(t *Topic) {
	topic := `{topic="` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(t.Name) + `"`
	jobs := map[queue.Outcome]*metrics.Counter{}
	for _, outcome := range []queue.Outcome{
		queue.Succeeded, queue.Failed, queue.Invalid, queue.Duplicate, queue.Retried, queue.Busy, queue.Interrupted, queue.Postponed,
	} {
		jobs[outcome] = m.set.NewCounter("runsingle_jobs_total" + topic + `,outcome="` + string(outcome) + `"}`)
	}
	topic += "}"
	durations := m.set.NewPrometheusHistogramExt("runsingle_job_duration_seconds"+topic, []float64{.01, .1, 1, 10, 60, 600, 3600, 21600})
	waits := m.set.NewPrometheusHistogramExt("runsingle_lock_wait_seconds"+topic, []float64{.001, .01, .1, 1, 10})
	lost := m.set.NewCounter("runsingle_locks_lost_total" + topic)
	inFlight := m.set.NewGauge("runsingle_jobs_in_flight"+topic, nil)

	handler := t.config.Handler
	t.config.Handler = func(ctx context.Context, message *queue.Message) error {
		inFlight.Inc()
		defer inFlight.Dec()
		return handler(ctx, message)
	}
	t.config.Observe = func(e queue.Event) {
		jobs[e.Outcome].Inc()
		if e.Waited > 0 {
			waits.Update(e.Waited.Seconds())
		}
		if e.Ran > 0 {
			durations.Update(e.Ran.Seconds())
		}
		if e.LockLost {
			lost.Inc()
		}
	}
}

func (m *meters) serve(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	m.set.WritePrometheus(w)
}
