package amqp

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

const (
	// maxLanes is how many publishes can await confirmation at once.
	maxLanes = 32
	// publishTries allows for a stale connection and then a deleted queue.
	publishTries = 3
	// batchCount bounds the messages that are sent and not yet confirmed.
	batchCount = 2000
)

// Publish implements [queue.Broker]. A delayed message goes to this broker's
// queue alone, without passing through the exchange.
func (b *Broker) Publish(ctx context.Context, delay time.Duration, bodies ...[]byte) error {
	due := dueAfter(delay)
	for len(bodies) > 0 {
		batch := make([]amqp091.Publishing, min(len(bodies), batchCount))
		for i := range batch {
			batch[i] = newMessage(bodies[i], due)
		}
		var err error
		if delay > 0 {
			err = b.publishAt(ctx, due, batch...)
		} else {
			err = b.publisher.publish(ctx, b.topology.entrance(), batch...)
		}
		if err != nil {
			return err
		}
		bodies = bodies[len(batch):]
	}
	return nil
}

// Shelve implements [queue.Broker]. The topic is a queue, declared if absent.
func (b *Broker) Shelve(ctx context.Context, topic string, body []byte) error {
	if err := CheckTopic(topic); err != nil {
		return err
	}
	return b.publisher.publish(ctx, shelf(topic), newMessage(body, time.Time{}))
}

// Close implements [queue.Broker].
func (b *Broker) Close() error {
	p := b.publisher
	p.turn <- struct{}{}
	defer func() { <-p.turn }()
	if p.link != nil {
		p.link.close()
		p.link = nil
	}
	return nil
}

// A publisher has a connection of its own, because RabbitMQ stops reading
// from publishers when short of memory, and acknowledgements must still pass.
type publisher struct {
	server server
	log    *slog.Logger
	busy   chan struct{} // a token per lane in use
	turn   chan struct{} // guards link; unlike a mutex, the wait can be cancelled
	link   *link
}

// A link is one publishing connection, with what has been set up on it.
type link struct {
	*conn
	idle     chan *lane
	declared sync.Map    // exchange and routing key to a func() error that runs once
	paused   atomic.Bool // RabbitMQ has stopped reading, for lack of memory or disk
}

func newPublisher(s server, log *slog.Logger) *publisher {
	return &publisher{server: s, log: log, busy: make(chan struct{}, maxLanes), turn: make(chan struct{}, 1)}
}

func acquire(ctx context.Context, tokens chan<- struct{}) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case tokens <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// publish returns nil once every message is confirmed and routed.
func (p *publisher) publish(ctx context.Context, to target, messages ...amqp091.Publishing) error {
	for try := 1; ; try++ {
		l, err := p.connect(ctx)
		if err != nil {
			return p.server.explain(err)
		}
		sent, err := p.sendOn(ctx, l, to, messages)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return p.server.explain(ctx.Err())
		case try == publishTries, errors.Is(err, errUnconfirmed):
			return p.server.explain(err)
		}
		messages = messages[sent:]
	}
}

// sendOn breaks the connection off when ctx ends only if nobody else is using
// it: they would have to send again what may already have arrived.
func (p *publisher) sendOn(ctx context.Context, l *link, to target, messages []amqp091.Publishing) (int, error) {
	if err := acquire(ctx, p.busy); err != nil {
		return 0, err
	}
	var sent int
	done := make(chan error, 1)
	go func() {
		n, err := l.send(to, messages)
		sent = n
		<-p.busy
		done <- err
	}()
	select {
	case err := <-done:
		return sent, err
	case <-ctx.Done():
		if len(p.busy) <= 1 {
			l.abort()
		}
		return 0, ctx.Err()
	}
}

func (p *publisher) connect(ctx context.Context) (*link, error) {
	if err := acquire(ctx, p.turn); err != nil {
		return nil, err
	}
	defer func() { <-p.turn }()
	if p.link == nil || p.link.IsClosed() {
		c, err := p.server.dial(ctx)
		if err != nil {
			return nil, err
		}
		p.link = &link{conn: c, idle: make(chan *lane, maxLanes)}
		go p.followPauses(p.link, c.NotifyBlocked(make(chan amqp091.Blocking, 1)))
	}
	return p.link, nil
}

// followPauses returns when the connection closes.
func (p *publisher) followPauses(l *link, changes <-chan amqp091.Blocking) {
	for change := range changes {
		l.paused.Store(change.Active)
		if change.Active {
			p.log.Warn("RabbitMQ has paused publishing; waiting", "server", p.server.addr, "reason", change.Reason)
		}
	}
}

// send returns how many of the first messages are certain to have arrived.
// After a failure it trusts nothing: the next call declares the target again.
func (l *link) send(to target, messages []amqp091.Publishing) (int, error) {
	name := [2]string{to.exchange, to.routingKey}
	declare, _ := l.declared.LoadOrStore(name, sync.OnceValue(func() error { return to.declare(l.Connection) }))
	if err := declare.(func() error)(); err != nil {
		l.declared.Delete(name)
		return 0, err
	}
	lane, err := l.takeLane()
	if err != nil {
		return 0, err
	}
	sent, err := lane.send(to, messages)
	if err != nil {
		l.declared.Delete(name)
		lane.discard()
		return sent, err
	}
	l.idle <- lane
	return sent, nil
}

func (l *link) takeLane() (*lane, error) {
	select {
	case lane := <-l.idle:
		return lane, nil
	default:
		return openLane(l)
	}
}
