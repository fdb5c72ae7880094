//go:build linux

package daemon

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runsingle/runsingle/internal/testserver"
	"github.com/runsingle/runsingle/internal/testserver/brokers"
	"github.com/runsingle/runsingle/queue"
	"github.com/runsingle/runsingle/queue/amqp"
	"github.com/runsingle/runsingle/queue/nsq"
)

// A broker is a test's own view of a server.
type broker interface {
	// setting is the config line that names it.
	setting() string
	open(topic string) (queue.Broker, error)
	// backlog counts a topic's messages. It may leave out those that a consumer has.
	backlog(topic string) int
	purge(topic string)
	// crash stops a private server as abruptly as it can be without losing messages.
	crash()
	Start()
}

// eachBroker runs test on an nsqd and on the shared RabbitMQ node.
func eachBroker(t *testing.T, test func(*testing.T, *rig)) {
	onBrokers(t, func(t testserver.T) *testserver.Rabbit { return testserver.SharedRabbitMQ(t) }, test)
}

// eachPrivateBroker is for a test that stops the server.
func eachPrivateBroker(t *testing.T, test func(*testing.T, *rig)) {
	onBrokers(t, func(t testserver.T) *testserver.Rabbit { return testserver.RabbitMQ(t, testserver.RabbitOptions{}) }, test)
}

func onBrokers(t *testing.T, node func(testserver.T) *testserver.Rabbit, test func(*testing.T, *rig)) {
	t.Parallel()
	t.Run("nsq", func(t *testing.T) { test(t, onNSQ(t)) })
	t.Run("amqp", func(t *testing.T) {
		t.Parallel()
		test(t, newRig(t, rabbit{node(t), t}))
	})
}

// The short timeout brings a dead daemon's messages back soon.
var quickNSQD = brokers.NSQDOptions{MsgTimeout: 5 * time.Second}

// onNSQ also makes the test parallel.
func onNSQ(t *testing.T) *rig {
	t.Parallel()
	return newRig(t, startNSQD(t, quickNSQD))
}

type nsqd struct {
	*brokers.NSQD
	t testing.TB
}

func startNSQD(t testing.TB, options brokers.NSQDOptions) nsqd {
	return nsqd{brokers.StartNSQD(t, options), t}
}

func (n nsqd) setting() string { return "nsqd = " + n.Addr }
func (n nsqd) crash()          { n.Stop() }

func (n nsqd) open(topic string) (queue.Broker, error) {
	return nsq.New(nsq.Config{Topic: topic, NSQD: []string{n.Addr}})
}

type channelStats struct {
	Name     string `json:"channel_name"`
	Depth    int
	InFlight int `json:"in_flight_count"`
	Deferred int `json:"deferred_count"`
	Clients  []struct {
		ID string `json:"client_id"`
	}
}

func (n nsqd) stats(topic string) (depth int, channels []channelStats) {
	var reply struct {
		Topics []struct {
			Depth    int
			Channels []channelStats
		}
	}
	_, body := request(http.MethodGet, n.HTTPAddr+"/stats?format=json&topic="+topic)
	must(n.t, json.Unmarshal([]byte(body), &reply))
	if len(reply.Topics) == 0 {
		return 0, nil
	}
	return reply.Topics[0].Depth, reply.Topics[0].Channels
}

func (n nsqd) backlog(topic string) int {
	count, channels := n.stats(topic)
	for _, c := range channels {
		count += c.Depth + c.InFlight + c.Deferred
	}
	return count
}

func (n nsqd) purge(topic string) {
	if status, body := request(http.MethodPost, n.HTTPAddr+"/topic/delete?topic="+topic); status != http.StatusOK {
		n.t.Fatal(body)
	}
}

type rabbit struct {
	*testserver.Rabbit
	t testing.TB
}

func (r rabbit) setting() string { return "amqp = " + r.URL() }
func (r rabbit) crash()          { r.Kill() }

func (r rabbit) open(topic string) (queue.Broker, error) {
	return amqp.New(amqp.Config{Topic: topic, URL: r.URL()})
}

// eachQueue visits those of the topic's queue and its short delay queues that exist.
func (r rabbit) eachQueue(topic string, visit func(*amqp091.Channel, amqp091.Queue)) {
	names := []string{topic}
	for ms := 8192; ms >= 64; ms /= 2 {
		names = append(names, fmt.Sprintf("%s.delay.%dms", topic, ms))
	}
	conn, err := amqp091.Dial(r.URL())
	must(r.t, err)
	defer conn.Close()
	for _, name := range names {
		channel, err := conn.Channel()
		must(r.t, err)
		if q, err := channel.QueueDeclarePassive(name, true, false, false, false, nil); err == nil {
			visit(channel, q)
		}
	}
}

func (r rabbit) backlog(topic string) (count int) {
	r.eachQueue(topic, func(_ *amqp091.Channel, q amqp091.Queue) { count += q.Messages })
	return count
}

func (r rabbit) purge(topic string) {
	r.eachQueue(topic, func(channel *amqp091.Channel, q amqp091.Queue) {
		_, err := channel.QueueDelete(q.Name, false, false, false)
		must(r.t, err)
	})
}

// channel returns another program's channel, which lasts as long as the test.
func (r rabbit) channel() *amqp091.Channel {
	conn, err := amqp091.Dial(r.URL())
	must(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	channel, err := conn.Channel()
	must(r.t, err)
	return channel
}

// publishPlain sends messages with no id or headers.
func (r rabbit) publishPlain(exchange, key string, bodies ...string) {
	channel := r.channel()
	for _, body := range bodies {
		must(r.t, channel.Publish(exchange, key, false, false, amqp091.Publishing{Body: []byte(body)}))
	}
}
