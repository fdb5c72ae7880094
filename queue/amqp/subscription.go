package amqp

import (
	"context"
	"fmt"
	"sync"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runsingle/runsingle/internal/retry"
)

const consumerTag = "runsingle"

// A subscription is one consuming channel, with one message at a time. RabbitMQ
// closes the channel of a job that outlasts consumer_timeout, which loses every
// acknowledgement in transit there; so no other job shares it.
type subscription struct {
	consumer   *consumer
	channel    *amqp091.Channel
	deliveries <-chan amqp091.Delivery
	// open ends when the channel closes, with the reason as its cause.
	open     context.Context
	handlers *sync.WaitGroup
}

func (s *session) subscribe() (*subscription, error) {
	c := s.consumer
	channel, err := s.conn.Channel()
	if err != nil {
		return nil, err
	}
	closed := channel.NotifyClose(make(chan *amqp091.Error, 1))
	open, end := context.WithCancelCause(context.Background())
	c.tasks.Go(func() { end(closeReason(closed)) })
	if err := channel.Qos(1, 0, false); err != nil {
		return nil, err
	}
	deliveries, err := channel.Consume(c.topology.queue, consumerTag, false, false, false, false, nil)
	return &subscription{c, channel, deliveries, open, &s.handlers}, err
}

// receive starts handlers until ctx or the subscription ends, and says why.
// Consuming outlasts ctx unless this is a drain.
func (s *subscription) receive(ctx, consuming context.Context) error {
	for {
		select {
		case d, ok := <-s.deliveries:
			if !ok {
				return s.whyEnded()
			}
			if !s.dispatch(ctx, consuming, newArrival(d)) {
				s.giveBack(d)
				return s.whyEnded()
			}
		case <-ctx.Done():
			s.giveBack()
			return ctx.Err()
		}
	}
}

func (s *subscription) whyEnded() error {
	if !s.channel.IsClosed() {
		return fmt.Errorf("queue %q was deleted or became unavailable", s.consumer.topology.queue)
	}
	<-s.open.Done()
	return context.Cause(s.open)
}

// dispatch reports false if it is too late to handle the message.
func (s *subscription) dispatch(ctx, consuming context.Context, a *arrival) bool {
	if time.Now().Before(a.due) {
		s.handlers.Go(func() { s.requeue(consuming, a, a.due) })
		return true
	}
	c := s.consumer
	select {
	case c.slots <- struct{}{}:
	case <-ctx.Done():
		return false
	case <-s.open.Done():
		return false
	}
	if ctx.Err() != nil || s.channel.IsClosed() {
		<-c.slots
		return false
	}
	s.handlers.Go(func() {
		d := a.describe(c.route.Group)
		d.Source, d.Reclaimed = c.server.addr, s.channel.IsClosed
		verdict := c.handle(d)
		<-c.slots
		if verdict.Again {
			s.requeue(consuming, a, dueAfter(verdict.After))
		} else {
			_ = a.Ack(false) // fails only if the message has been taken back
		}
	})
	return true
}

// requeue replaces a message with one at the back of the queue. A plain
// rejection would put it at the front, to come straight back.
func (s *subscription) requeue(ctx context.Context, a *arrival, due time.Time) {
	if s.channel.IsClosed() {
		return // it is back in the queue already
	}
	// RabbitMQ may pause publishers indefinitely, which must not stall a drain.
	bounded, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		retry.Sleep(bounded, closeTimeout)
		cancel()
	})()

	c := s.consumer
	if err := c.publishAt(bounded, due, a.successor(due)); err != nil {
		c.republishing.Report(fmt.Errorf("cannot requeue a message: %w", err))
		retry.Sleep(ctx, retryInterval)
		_ = a.Reject(true)
		return
	}
	c.republishing.Report(nil)
	_ = a.Ack(false)
}

// giveBack stops deliveries, and only then returns those that no handler has
// seen, so that they go to another consumer.
func (s *subscription) giveBack(held ...amqp091.Delivery) {
	if s.channel.Cancel(consumerTag, false) != nil {
		return // the channel has closed, which returns them
	}
	for d := range s.deliveries {
		held = append(held, d)
	}
	for _, d := range held {
		_ = d.Reject(true)
	}
}
