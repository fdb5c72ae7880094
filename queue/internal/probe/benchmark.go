package probe

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/runsingle/runsingle/queue"
)

// Benchmark times the brokers that open returns, each on an empty topic.
func Benchmark(b *testing.B, open func(testing.TB) queue.Broker) {
	backlog := func(b *testing.B, n int) queue.Broker {
		broker := open(b)
		Publish(b, broker, 0, slices.Repeat([]string{`{"id":123456,"kind":"refresh"}`}, n)...)
		return broker
	}
	consume := func(b *testing.B, broker queue.Broker, limit int, verdict queue.Verdict) {
		ctx, cancel := context.WithCancel(b.Context())
		defer cancel()
		var handled atomic.Int64
		b.ResetTimer()
		Must(b, broker.Consume(ctx, limit, func(queue.Delivery) queue.Verdict {
			if handled.Add(1) == int64(b.N) {
				cancel()
			}
			return verdict
		}))
	}
	b.Run("publish", func(b *testing.B) { backlog(b, b.N) })
	b.Run("ack/limit=1", func(b *testing.B) { consume(b, backlog(b, b.N), 1, queue.Verdict{}) })
	b.Run("ack/limit=8", func(b *testing.B) { consume(b, backlog(b, b.N), 8, queue.Verdict{}) })
	b.Run("again/limit=8", func(b *testing.B) { consume(b, backlog(b, 200), 8, queue.Verdict{Again: true}) })
	b.Run("latency", func(b *testing.B) { latency(b, backlog(b, 1)) })
}

// latency times the way from Publish to the handler of an idle consumer.
func latency(b *testing.B, broker queue.Broker) {
	c := Consume(b, broker, 8)
	c.Next().Ack()
	var times []time.Duration
	for b.Loop() {
		sent := time.Now()
		Publish(b, broker, 0, "{}")
		h := c.Next()
		h.Ack()
		times = append(times, h.Arrived.Sub(sent))
	}
	slices.Sort(times)
	b.ReportMetric(float64(times[len(times)/2].Microseconds()), "p50-µs")
	b.ReportMetric(float64(times[len(times)*99/100].Microseconds()), "p99-µs")
}
