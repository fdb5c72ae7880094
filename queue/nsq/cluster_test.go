package nsq_test

import (
	"net/http"
	"testing"

	"github.com/runsingle/runsingle/internal/testserver"
	"github.com/runsingle/runsingle/internal/testserver/brokers"
	"github.com/runsingle/runsingle/queue/internal/probe"
	"github.com/runsingle/runsingle/queue/nsq"
)

func TestNSQDStartsLateAndRestarts(t *testing.T) {
	t.Parallel()
	server := start(t)
	server.Stop()
	b := direct(t, server.Addr)
	c := probe.Consume(t, b, 1)
	probe.AwaitUnhealthy(t, b, "refused")
	probe.WantError(t, b.Publish(t.Context(), 0, []byte("job")), server.Addr)

	server.Start()
	probe.Publish(t, b, 0, "job")
	first := c.Expect("job")
	server.Restart()
	testserver.Eventually(t, "the delivery to be reclaimed", first.Reclaimed)
	first.Ack()
	if second := c.Expect("job"); !second.Repeat || second.Key != first.Key {
		t.Errorf("%+v came back as %+v", first.Delivery, second.Delivery)
	}
}

func TestTwoNSQDShareOneLimit(t *testing.T) {
	t.Parallel()
	one, two := start(t).Addr, start(t).Addr
	c := probe.Consume(t, direct(t, one, two), 2)

	probe.Publish(t, direct(t, one), 0, "one", "one")
	first, second := c.Expect("one"), c.Expect("one")
	probe.Publish(t, direct(t, two), 0, "two", "two")
	c.ExpectNothing()
	first.Ack()
	running := c.Expect("two")

	// The message that was waiting for a handler is given back at once.
	c.Cancel()
	second.Ack()
	running.Ack()
	c.Stop()
	probe.Consume(t, direct(t, one, two), 2).Expect("two")
}

func TestPublishFailsOver(t *testing.T) {
	t.Parallel()
	one, two := start(t), start(t)
	b := direct(t, one.Addr, two.Addr)
	probe.Publish(t, b, 0, "first")
	one.Stop()
	probe.Publish(t, b, 0, "second")
	probe.Consume(t, b, 1).Expect("second")
	probe.AwaitHealthy(t, b)
}

func TestLookupdListsAreMerged(t *testing.T) {
	t.Parallel()
	left, right := brokers.StartLookupd(t), brokers.StartLookupd(t)
	one, two := start(t, left), start(t, right)
	b := open(t, nsq.Config{Lookupd: []string{testserver.FreeAddr(t), left.Addr, "http://" + right.Addr + "/lookup"}})
	c := probe.Consume(t, b, 1)
	probe.AwaitHealthy(t, b) // though the topic does not exist
	for _, server := range []*brokers.NSQD{one, two} {
		probe.Publish(t, direct(t, server.Addr), 0, server.Addr)
		c.Expect(server.Addr).Ack()
	}
}

func TestPublishFindsNSQDThroughLookupd(t *testing.T) {
	t.Parallel()
	lookupd := brokers.StartLookupd(t)
	b := open(t, nsq.Config{Lookupd: []string{lookupd.Addr}})
	probe.WantError(t, b.Publish(t.Context(), 0, []byte("job")), "knows no nsqd")
	start(t, lookupd)
	testserver.Eventually(t, "nsqd to register", func() bool { return b.Publish(t.Context(), 0, []byte("job")) == nil })
	probe.Consume(t, b, 1).Expect("job")
}

func TestLookupdOutages(t *testing.T) {
	t.Parallel()
	lookupd := brokers.StartLookupd(t)
	lookupd.Stop()
	var log probe.Log
	b := open(t, nsq.Config{Lookupd: []string{"http://u:" + probe.Secret + "@" + lookupd.Addr}, Logger: log.Logger()})
	c := probe.Consume(t, b, 1)
	probe.AwaitUnhealthy(t, b, "nsqlookupd "+lookupd.Addr)
	for range 5 { // long enough for another poll
		c.ExpectNothing()
	}
	if n := log.Count("level=WARN"); n != 1 || log.Count(probe.Secret) > 0 {
		t.Errorf("one outage logged %d warnings, or a password", n)
	}

	lookupd.Start()
	server := start(t, lookupd)
	probe.Publish(t, direct(t, server.Addr), 0, "found")
	c.Expect("found").Ack()

	// A known nsqd is dialled again without lookupd's help.
	lookupd.Stop()
	server.Stop()
	probe.AwaitUnhealthy(t, b, "nsqd "+server.Addr)
	server.Start()
	probe.AwaitHealthy(t, b)
}

func TestKnownTopicWithoutNSQDIsUnhealthy(t *testing.T) {
	t.Parallel()
	lookupd := brokers.StartLookupd(t)
	server := start(t, lookupd)
	b := open(t, nsq.Config{Lookupd: []string{lookupd.Addr}})
	resp, err := http.Post("http://"+lookupd.Addr+"/topic/create?topic=jobs", "", nil)
	probe.Must(t, err)
	probe.Must(t, resp.Body.Close())
	c := probe.Consume(t, b, 1)
	c.ExpectNothing()
	probe.WantError(t, b.Health(), "not connected to any nsqd")

	probe.Publish(t, direct(t, server.Addr), 0, "job")
	c.Expect("job").Ack()
	server.Stop()
	probe.AwaitUnhealthy(t, b, "nsqd")
	server.Start()
	probe.AwaitHealthy(t, b)
}
