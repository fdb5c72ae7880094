package amqp_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runsingle/runsingle/internal/testserver"
	"github.com/runsingle/runsingle/queue/amqp"
	"github.com/runsingle/runsingle/queue/internal/probe"
)

func TestForeignTwinsKeepSeparateKeys(t *testing.T) {
	t.Parallel()
	other := newOutsider(t)
	topic := other.queue(testserver.UniqueTopic())
	for range 2 {
		other.publish("", topic, amqp091.Publishing{Body: []byte("twin")})
	}
	c := probe.Consume(t, open(t, amqp.Config{Topic: topic}), 2)
	first, second := c.Next(), c.Next()
	if first.Repeat || first.Key == second.Key || first.CopyKey != second.CopyKey {
		t.Errorf("twins arrived as %+v and %+v", first.Delivery, second.Delivery)
	}
	first.Again(0)
	if again := c.Next(); !again.Repeat || again.Key != first.Key || again.CopyKey != first.Key {
		t.Errorf("%+v came back as %+v", first.Delivery, again.Delivery)
	}
}

func TestForeignCopyIsKnownByContent(t *testing.T) {
	t.Parallel()
	other := newOutsider(t)
	topic := other.queue(testserver.UniqueTopic())
	other.publish("", topic, amqp091.Publishing{Body: []byte("job")})
	proxy := testserver.NewProxy(t, testserver.SharedRabbitMQ(t).Addr)
	c := probe.Consume(t, open(t, amqp.Config{URL: "amqp://" + proxy.Addr, Topic: topic}), 2)
	first := c.Next()
	proxy.Cut()
	if second := c.Next(); !first.Reclaimed() || !second.Repeat || second.Key != first.CopyKey {
		t.Errorf("%+v came back as %+v", first.Delivery, second.Delivery)
	}
}

func TestAgainKeepsThePublishersProperties(t *testing.T) {
	t.Parallel()
	other := newOutsider(t)
	topic, bystander := other.queue(testserver.UniqueTopic()), other.queue(testserver.UniqueTopic())
	sent := amqp091.Publishing{
		Headers:     amqp091.Table{"trace": amqp091.Table{"span": int64(7)}, "CC": []any{bystander}},
		ContentType: "application/json", MessageId: "m1", CorrelationId: "c1", Type: "InitializeCache",
		Expiration: "600000", UserId: "guest", Body: []byte("job"),
	}
	other.publish("", topic, sent)
	other.take(bystander)

	c := probe.Consume(t, open(t, amqp.Config{Topic: topic}), 1)
	c.Next().Again(200 * time.Millisecond)
	h := c.Next()
	c.Cancel()
	h.Again(0)
	c.Stop()

	got := other.take(topic)
	if got.ContentType != sent.ContentType || got.MessageId != "m1" || got.CorrelationId != "c1" || got.Type != sent.Type ||
		got.DeliveryMode != amqp091.Persistent || got.Expiration != "" || got.UserId != "" {
		t.Errorf("properties are %+v", got)
	}
	want := amqp091.Table{"trace": sent.Headers["trace"], "x-runsingle-repeat": true, "x-runsingle-key": got.Headers["x-runsingle-key"]}
	if !reflect.DeepEqual(got.Headers, want) {
		t.Errorf("headers are %v, want %v", got.Headers, want)
	}
	if _, copied, _ := other.Get(bystander, true); copied {
		t.Error("the republish was copied to another queue")
	}
}

func TestManyDelaysShareFewQueues(t *testing.T) {
	t.Parallel()
	b := open(t, amqp.Config{})
	for i := range 50 {
		probe.Publish(t, b, time.Hour+time.Duration(i)*time.Minute, "job")
	}
	probe.Publish(t, b, 20*365*24*time.Hour, "job")

	// 60 to 69 minutes, 70 to 109 minutes, and the longest rung.
	listing := testserver.SharedRabbitMQ(t).Ctl(t, "list_queues", "name", "durable", "type")
	prefix := b.Route().Topic + ".delay."
	for _, ttl := range []string{"2097152", "4194304", "67108864"} {
		if !strings.Contains(listing, prefix+ttl+"ms\ttrue\tquorum") {
			t.Errorf("no durable quorum queue for %s ms in:\n%s", ttl, listing)
		}
	}
	if n := strings.Count(listing, prefix); n != 3 {
		t.Errorf("%d delay queues, want 3", n)
	}
}
