package nsq

import (
	"bytes"
	"context"
	"encoding/binary"
	"sync"
	"time"

	gonsq "github.com/nsqio/go-nsq"

	"github.com/runsingle/runsingle/queue"
	"github.com/runsingle/runsingle/queue/internal/adapter"
)

const (
	heartbeatInterval = 10 * time.Second
	// silenceLimit is how long nsqd may say nothing before it counts as gone.
	silenceLimit = heartbeatInterval * 5 / 2
	// closeLinger lets a message that crossed with CLS arrive and be given
	// back. It would otherwise stay in flight until its timeout.
	closeLinger = 50 * time.Millisecond
)

// A subscription receives the messages of one connection to nsqd.
type subscription struct {
	consumer *consumer
	conn     *conn
	flights  *flights
	closing  chan struct{} // signalled when nsqd acknowledges CLS
	ended    chan struct{} // closed when the reader has stopped

	mu       sync.Mutex // orders additions to handlers before the drain
	handlers sync.WaitGroup
}

func (c *consumer) subscribe(ctx context.Context, addr string) (*subscription, error) {
	conn, err := c.dial(ctx, addr, map[string]any{
		"heartbeat_interval": heartbeatInterval.Milliseconds(),
		// nsqd would hold a lone message back for 250 ms, and at least 25.
		"output_buffer_size": -1,
	}, gonsq.Subscribe(c.topic, c.channel))
	if err != nil {
		return nil, err
	}
	return &subscription{
		consumer: c,
		conn:     conn,
		flights:  newFlights(millis(conn.limits.MsgTimeout), millis(conn.limits.MaxMsgTimeout)),
		closing:  make(chan struct{}, 1),
		ended:    make(chan struct{}),
	}, nil
}

// run returns why the connection ended. Its handlers may still be running.
func (s *subscription) run(ctx context.Context) error {
	s.consumer.tasks.Go(s.keepAlive)
	s.consumer.tasks.Go(func() {
		select {
		case <-ctx.Done():
			s.drain()
		case <-s.ended:
			s.handlers.Wait()
		}
	})
	s.send(gonsq.Ready(min(cap(s.consumer.slots), s.conn.limits.MaxReady)))
	err := s.receive(ctx)
	s.flights.loseAll()
	s.conn.close()
	close(s.ended)
	return err
}

// send leaves it to the reader to report a broken connection.
func (s *subscription) send(commands ...*gonsq.Command) {
	if s.conn.send(commands...) != nil {
		s.conn.close()
	}
}

// receive never waits for a handler, so heartbeats are always answered.
func (s *subscription) receive(ctx context.Context) error {
	for {
		frameType, data, err := s.conn.read(silenceLimit)
		switch {
		case err != nil:
			return err
		case frameType == gonsq.FrameTypeMessage:
			err = s.accept(ctx, data)
		case frameType == gonsq.FrameTypeError:
			err = s.noteError(data)
		case string(data) == "_heartbeat_":
			s.send(gonsq.Nop())
		case string(data) == "CLOSE_WAIT" && len(s.closing) == 0:
			s.closing <- struct{}{}
		}
		if err != nil {
			return err
		}
	}
}

// noteError returns nil for the errors that nsqd does not hang up after. They
// read "E_TOUCH_FAILED TOUCH <id> failed ...".
func (s *subscription) noteError(frame []byte) error {
	if rest, ok := bytes.CutPrefix(frame, []byte("E_TOUCH_FAILED TOUCH ")); ok && len(rest) >= gonsq.MsgIDLength {
		s.flights.lose(gonsq.MessageID(rest))
		return nil
	}
	if bytes.HasPrefix(frame, []byte("E_FIN_FAILED")) || bytes.HasPrefix(frame, []byte("E_REQ_FAILED")) {
		s.consumer.log.Debug("nsqd had already taken a message back", "nsqd", s.conn.addr, "reply", string(frame))
		return nil
	}
	return explain(string(frame))
}

func (s *subscription) accept(ctx context.Context, frame []byte) error {
	msg, err := gonsq.DecodeMessage(frame)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if ctx.Err() != nil {
		s.send(gonsq.Requeue(msg.ID, 0))
		return nil
	}
	f := s.flights.add(msg.ID)
	s.handlers.Go(func() { s.process(ctx, msg, f) })
	return nil
}

func (s *subscription) process(ctx context.Context, msg *gonsq.Message, f *flight) {
	verdict := queue.Verdict{Again: true}
	select {
	case s.consumer.slots <- struct{}{}:
		if ctx.Err() == nil && !f.reclaimed() {
			verdict = s.consumer.handle(s.delivery(msg, f))
		}
		<-s.consumer.slots
	case <-ctx.Done():
	case <-f.lost:
	}
	s.flights.remove(f)
	switch {
	case !verdict.Again:
		// A late FIN still ends a copy in flight on this connection.
		s.flights.lose(msg.ID)
		s.send(gonsq.Finish(msg.ID))
	case !f.reclaimed():
		// A late REQ would snatch such a copy from its handler. Without one,
		// the message comes back when it times out.
		s.send(gonsq.Requeue(msg.ID, roundUp(max(verdict.After, 0))))
	}
}

func (s *subscription) delivery(msg *gonsq.Message, f *flight) queue.Delivery {
	// IDs alone collide across nsqd, and an address has many spellings.
	published := binary.BigEndian.AppendUint64(nil, uint64(msg.Timestamp))
	key := adapter.Digest([]byte(s.consumer.route.Group), msg.ID[:], published)
	return queue.Delivery{
		ID:        string(msg.ID[:]),
		Source:    s.conn.addr,
		Body:      msg.Body,
		Repeat:    msg.Attempts != 1,
		Key:       key,
		CopyKey:   key,
		Reclaimed: f.reclaimed,
	}
}

func (s *subscription) keepAlive() {
	for s.outlasts(s.flights.touchInterval()) {
		if touches := s.flights.touch(); len(touches) > 0 {
			s.send(touches...)
		}
	}
}

// outlasts waits for d, and reports false if the connection ended first.
func (s *subscription) outlasts(d time.Duration) bool {
	select {
	case <-s.ended:
		return false
	case <-time.After(d):
		return true
	}
}

// drain returns when nsqd has read every verdict.
func (s *subscription) drain() {
	s.mu.Lock()
	s.send(gonsq.StartClose())
	s.mu.Unlock()
	select {
	case <-s.closing:
		s.outlasts(closeLinger)
	case <-s.ended:
	case <-time.After(replyTimeout):
	}
	s.handlers.Wait()
	// FIN has no reply, but nsqd hangs up only after reading to the end.
	if s.conn.socket.CloseWrite() == nil {
		s.outlasts(replyTimeout)
	}
	s.conn.close()
}
