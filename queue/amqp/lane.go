package amqp

import (
	"errors"
	"fmt"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runsingle/runsingle/queue/internal/adapter"
)

const confirmTimeout = 10 * time.Second

var errUnconfirmed = errors.New("no confirmation")

// A lane is a confirming channel with one user at a time, so that a returned
// message, which carries no sequence number, can only be that user's.
type lane struct {
	link    *link
	channel *amqp091.Channel
	returns chan amqp091.Return
	closed  chan *amqp091.Error
}

func openLane(l *link) (*lane, error) {
	ch, err := l.Channel()
	if err != nil {
		return nil, err
	}
	return &lane{
		link:    l,
		channel: ch,
		returns: ch.NotifyReturn(make(chan amqp091.Return, 1)),
		closed:  ch.NotifyClose(make(chan *amqp091.Error, 1)),
	}, ch.Confirm(false)
}

// send publishes all the messages before it waits for any. It returns how many
// of the first are confirmed and routed. After an error, discard the lane.
func (l *lane) send(to target, messages []amqp091.Publishing) (int, error) {
	confirms := make([]*amqp091.DeferredConfirmation, 0, len(messages))
	var sendErr error
	for _, message := range messages {
		if len(l.returns) > 0 {
			break // more returns would stall the connection's reader
		}
		confirm, err := l.channel.PublishWithDeferredConfirm(to.exchange, to.routingKey, true, false, message)
		if err != nil {
			sendErr = err
			break
		}
		confirms = append(confirms, confirm)
	}
	for i, confirm := range confirms {
		if err := l.await(to, confirm); err != nil {
			return i, err
		}
	}
	if sendErr != nil && l.channel.IsClosed() {
		sendErr = closeReason(l.closed)
	}
	return len(confirms), sendErr
}

func (l *lane) await(to target, confirm *amqp091.DeferredConfirmation) error {
	var returned bool
	for waiting := true; waiting; {
		select {
		case _, returned = <-l.returns:
			waiting = false
		case <-confirm.Done():
			// An unroutable message is confirmed too, just after its return.
			returned, waiting = len(l.returns) > 0, false
		case <-time.After(confirmTimeout):
			// A paused server will still read the message, so sending another would double it.
			if !l.link.paused.Load() {
				return fmt.Errorf("%w from %q in %v", errUnconfirmed, to.routingKey, confirmTimeout)
			}
		}
	}
	switch {
	case returned:
		return adapter.RefusalError(fmt.Sprintf("exchange %q has no queue for routing key %q: bind one, or correct routing-key", to.exchange, to.routingKey))
	case confirm.Acked():
		return nil
	case l.channel.IsClosed():
		return closeReason(l.closed)
	}
	return adapter.RefusalError(fmt.Sprintf("a message for %q was rejected: check the queue's length limit", to.routingKey))
}

// discard does not wait: a channel stuck on a queue does not answer a close.
func (l *lane) discard() {
	go func() {
		for range l.returns { // ends when the channel has closed
		}
	}()
	go func() { _ = l.channel.Close() }()
}
