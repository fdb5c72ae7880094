package amqp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runsingle/runsingle/queue/internal/adapter"
)

const (
	connectTimeout = 10 * time.Second
	closeTimeout   = 10 * time.Second
)

// A server is how to reach RabbitMQ.
type server struct {
	url      string // holds the password
	addr     string
	clientID string
}

// A conn is a connection that can be broken off. The library's calls take no
// context, so closing the socket is the only way to interrupt them.
type conn struct {
	*amqp091.Connection
	socket net.Conn
}

func (s server) dial(ctx context.Context) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", s.addr)
	if err != nil {
		return nil, err
	}
	c := &conn{socket: socket}
	stop := context.AfterFunc(ctx, c.abort)
	c.Connection, err = amqp091.DialConfig(s.url, amqp091.Config{
		Dial:       func(string, string) (net.Conn, error) { return socket, nil },
		Properties: amqp091.Table{"product": "runsingle", "connection_name": s.clientID},
	})
	if !stop() {
		err = fmt.Errorf("no answer: %w", ctx.Err())
	}
	if err != nil {
		c.abort()
		return nil, err
	}
	return c, nil
}

func (c *conn) abort() { _ = c.socket.Close() }

// close says goodbye on each channel, which makes RabbitMQ act on what was
// sent there, and then on the connection.
func (c *conn) close(channels ...*amqp091.Channel) {
	defer time.AfterFunc(closeTimeout, c.abort).Stop()
	for _, ch := range channels {
		_ = ch.Close()
	}
	_ = c.Close()
	c.abort()
}

// explain names the server in err, with a remedy if there is one.
func (s server) explain(err error) error {
	e, fromLibrary := errors.AsType[*amqp091.Error](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, amqp091.ErrCredentials):
		err = adapter.RefusalError("login refused: check the user and password in the amqp URL")
	case errors.Is(err, amqp091.ErrVhost), fromLibrary && e.Code == amqp091.NotAllowed:
		err = adapter.RefusalError("no access to the virtual host (" + e.Reason + "): check the path in the amqp URL, and the user's permissions")
	case fromLibrary && e.Server && e.Recover:
		err = adapter.RefusalError(e.Reason)
	}
	return fmt.Errorf("RabbitMQ %s: %w", s.addr, err)
}

// closeReason returns why a channel or its connection closed, given what its
// NotifyClose returned.
func closeReason(closed <-chan *amqp091.Error) error {
	if reason := <-closed; reason != nil {
		return reason
	}
	return amqp091.ErrClosed
}
