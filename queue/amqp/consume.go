package amqp

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/runsingle/runsingle/internal/retry"
	"github.com/runsingle/runsingle/queue"
	"github.com/runsingle/runsingle/queue/internal/adapter"
)

const (
	// retryInterval follows a failed connect or republish.
	retryInterval = time.Second
	// resumeInterval follows the end of a session that had been working.
	resumeInterval = 100 * time.Millisecond
	// maxChannels is within RabbitMQ's default channel_max of 2047.
	maxChannels = 2000
)

// A consumer keeps one session open.
type consumer struct {
	*Broker
	handle func(queue.Delivery) queue.Verdict
	// slots holds a token per running handler, including those whose
	// subscription has ended.
	slots chan struct{}
	tasks sync.WaitGroup

	subscribed   atomic.Bool
	receiving    *adapter.Outage
	republishing *adapter.Outage
}

// Consume implements [queue.Broker].
func (b *Broker) Consume(ctx context.Context, limit int, handle func(queue.Delivery) queue.Verdict) error {
	if limit < 1 || limit > maxChannels {
		return fmt.Errorf("concurrency is %d: it must be from 1 to %d", limit, maxChannels)
	}
	c := &consumer{
		Broker:       b,
		handle:       handle,
		slots:        make(chan struct{}, limit),
		receiving:    adapter.NewOutage(b.log),
		republishing: adapter.NewOutage(b.log),
	}
	b.consumer.Store(c)
	defer b.consumer.CompareAndSwap(c, nil)
	defer c.tasks.Wait()

	for pause := time.Duration(0); retry.Sleep(ctx, pause); {
		pause = retryInterval
		s, err := c.connect(ctx)
		if err == nil {
			pause = resumeInterval
			c.receiving.Report(nil)
			c.subscribed.Store(true)
			err = s.receive(ctx)
			c.tasks.Go(s.finish)
		}
		if ctx.Err() == nil {
			c.receiving.Report(b.server.explain(err))
			c.subscribed.Store(false)
		}
	}
	return nil
}

// Health implements [queue.Broker].
func (b *Broker) Health() error {
	c := b.consumer.Load()
	if c == nil {
		return adapter.ErrNotConsuming
	}
	if err := c.receiving.Err(); err != nil || c.subscribed.Load() {
		return err
	}
	return fmt.Errorf("connecting to RabbitMQ %s", b.server.addr)
}
