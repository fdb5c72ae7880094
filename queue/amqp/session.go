package amqp

import (
	"context"
	"errors"
	"sync"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"
)

// A session is one consuming connection, with a subscription for each slot.
type session struct {
	consumer      *consumer
	conn          *conn
	subscriptions []*subscription
	handlers      sync.WaitGroup
}

func (c *consumer) connect(ctx context.Context) (*session, error) {
	conn, err := c.server.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, conn.abort)()
	s := &session{consumer: c, conn: conn, subscriptions: make([]*subscription, cap(c.slots))}
	err = c.topology.declare(conn.Connection)
	for i := 0; err == nil && i < len(s.subscriptions); i++ {
		s.subscriptions[i], err = s.subscribe()
	}
	if err != nil {
		conn.close()
		return nil, err
	}
	return s, nil
}

// receive starts handlers until consuming ends or the session breaks, and says why.
func (s *session) receive(consuming context.Context) error {
	group, ctx := errgroup.WithContext(consuming)
	for i := range s.subscriptions {
		group.Go(func() error {
			for {
				err := s.subscriptions[i].receive(ctx, consuming)
				reason, _ := errors.AsType[*amqp091.Error](err)
				if ctx.Err() != nil || reason == nil || reason.Code != amqp091.PreconditionFailed {
					return err
				}
				s.consumer.log.Warn("RabbitMQ took a message back; its job runs on", "reason", reason.Reason)
				next, err := s.subscribe()
				if err != nil {
					return err
				}
				s.subscriptions[i] = next
			}
		})
	}
	return group.Wait()
}

// finish closes the connection after the last verdict.
func (s *session) finish() {
	s.handlers.Wait()
	var channels []*amqp091.Channel
	for _, sub := range s.subscriptions {
		channels = append(channels, sub.channel)
	}
	s.conn.close(channels...)
}
