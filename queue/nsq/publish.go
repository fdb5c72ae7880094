package nsq

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	gonsq "github.com/nsqio/go-nsq"

	"github.com/runsingle/runsingle/queue/internal/adapter"
)

const (
	// batchBytes is well within nsqd's default --max-body-size of 5 MiB.
	batchBytes = 512 << 10
	// batchCount keeps the unread replies to a batch within a socket buffer.
	batchCount = 2000
)

// Publish implements [queue.Broker]. It stays with one nsqd until that fails,
// then sends the unconfirmed batch to the next.
func (b *Broker) Publish(ctx context.Context, delay time.Duration, bodies ...[]byte) error {
	return b.publish(ctx, b.topic, delay, bodies)
}

// Shelve implements [queue.Broker]. nsqd keeps a topic's messages for its
// first channel.
func (b *Broker) Shelve(ctx context.Context, topic string, body []byte) error {
	if err := CheckTopic(topic); err != nil {
		return err
	}
	return b.publish(ctx, topic, 0, [][]byte{body})
}

// Close implements [queue.Broker]. It waits for a Publish in progress.
func (b *Broker) Close() error {
	if c := <-b.idle; c != nil {
		c.close()
	}
	b.idle <- nil
	return nil
}

func (b *Broker) publish(ctx context.Context, topic string, delay time.Duration, bodies [][]byte) error {
	if slices.ContainsFunc(bodies, func(body []byte) bool { return len(body) == 0 }) {
		return errors.New("NSQ cannot carry an empty message")
	}
	for len(bodies) > 0 {
		n := batchLen(bodies)
		commands, err := encode(topic, delay, bodies[:n])
		if err != nil {
			return err
		}
		if err := b.deliver(ctx, topic, commands); err != nil {
			return err
		}
		bodies = bodies[n:]
	}
	return nil
}

// batchLen returns how many of the bodies to send at once: at least one.
func batchLen(bodies [][]byte) int {
	size := 0
	for i, body := range bodies {
		size += len(body) + 4
		if i == batchCount || i > 0 && size > batchBytes {
			return i
		}
	}
	return len(bodies)
}

func encode(topic string, delay time.Duration, bodies [][]byte) ([]*gonsq.Command, error) {
	if delay <= 0 {
		command, err := gonsq.MultiPublish(topic, bodies)
		return []*gonsq.Command{command}, err
	}
	commands := make([]*gonsq.Command, len(bodies))
	for i, body := range bodies {
		commands[i] = gonsq.DeferredPublish(topic, roundUp(delay), body)
	}
	return commands, nil
}

// roundUp returns d in whole milliseconds, which go-nsq would round down.
func roundUp(d time.Duration) time.Duration { return max(d, millis(adapter.CeilMillis(d))) }

// deliver has one nsqd accept all the commands.
func (b *Broker) deliver(ctx context.Context, topic string, commands []*gonsq.Command) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var c *conn
	select {
	case c = <-b.idle:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { b.idle <- c }()

	// settled sends on c, and reports whether another try would be pointless.
	settled := func() (bool, error) {
		stop := context.AfterFunc(ctx, c.close)
		err := c.call(commands...)
		if stop() && err == nil {
			return true, nil
		}
		c.close()
		if err != nil {
			err = label(c.addr, oneLine(ctx.Err(), err))
		}
		c = nil
		return err == nil || ctx.Err() != nil || adapter.IsRefusal(err), err
	}
	if c != nil {
		if done, err := settled(); done {
			return err
		}
	}
	var failures error
	for addr, err := range b.candidates(ctx, topic) {
		if err == nil {
			// Without heartbeats, an idle connection needs no reader.
			if c, err = b.dial(ctx, addr, map[string]any{"heartbeat_interval": -1}); err != nil {
				err = label(addr, err)
			}
		}
		if err == nil {
			var done bool
			if done, err = settled(); done {
				return err
			}
		}
		failures = oneLine(failures, err)
		if ctx.Err() != nil {
			break
		}
	}
	if failures == nil {
		return errors.New("nsqlookupd knows no nsqd: start one with --lookupd-tcp-address, or set nsqd")
	}
	return failures
}

// candidates yields each nsqd to try, or the reason that a lookupd gave none:
// first those configured, then those that have the topic, then any.
func (b *Broker) candidates(ctx context.Context, topic string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		seen := map[string]bool{}
		offer := func(addrs []string, err error) bool {
			if err != nil && !errors.Is(err, errUnknownTopic) {
				return yield("", err)
			}
			for _, addr := range addrs {
				if !seen[addr] && !yield(addr, nil) {
					return false
				}
				seen[addr] = true
			}
			return true
		}
		if !offer(b.nsqd, nil) {
			return
		}
		for _, l := range b.lookupds {
			addrs, err := l.producers(ctx, topic)
			if !offer(addrs, err) {
				return
			}
			if (err == nil || errors.Is(err, errUnknownTopic)) && !offer(l.nodes(ctx)) {
				return
			}
		}
	}
}
