//go:build linux

package daemon

import (
	"fmt"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/runsingle/runsingle/internal/testserver"
	"github.com/runsingle/runsingle/internal/testserver/brokers"
)

func behindLookupd(t *testing.T, lookupd *brokers.Lookupd) nsqd {
	return startNSQD(t, brokers.NSQDOptions{Lookupd: []*brokers.Lookupd{lookupd}})
}

func TestEveryListedServerIsUsedAndALaterTopicIsFound(t *testing.T) {
	t.Parallel()
	for name, format := range map[string]string{"space": "%s %s", "comma": "%s,http://%s"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			one, two := brokers.StartLookupd(t), brokers.StartLookupd(t)
			r := newRig(t, behindLookupd(t, one))
			r.configure("servers = " + fmt.Sprintf(format, one.Addr, two.Addr))
			if d := r.start().awaitHealth(true); d.stderr() != "" {
				t.Errorf("a topic that does not exist yet was reported: %s", d.stderr())
			}
			r.publish(`{"id":"a"}`)
			r.broker = behindLookupd(t, two)
			r.publish(`{"id":"b"}`)
			r.expectEventsInAnyOrder("start a", "end a", "start b", "end b")
		})
	}
}

func TestLookupdMayStartLateAndRestart(t *testing.T) {
	t.Parallel()
	lookupd := brokers.StartLookupd(t)
	r := newRig(t, behindLookupd(t, lookupd))
	r.configure("servers = " + lookupd.Addr)
	r.crash()
	lookupd.Stop()
	d := r.start().awaitHealth(false, lookupd.Addr)
	lookupd.Start()
	r.Start()
	r.publish(`{"id":"a"}`)
	r.await(1, "end a")

	lookupd.Stop()
	d.awaitLog("refused")
	r.publish(`{"id":"b"}`)
	r.await(1, "end b")
	lookupd.Start()
	r.broker = behindLookupd(t, lookupd)
	r.publish(`{"id":"c"}`)
	r.await(1, "end c")
}

// One test has all of this, since a RabbitMQ node is slow to start.
func TestBrokerMayStartLateAndRestart(t *testing.T) {
	eachPrivateBroker(t, func(t *testing.T, r *rig) {
		r.configure(hooks, "concurrency = 2",
			`[topic "repeating"]`, "cmd = touch seeded", "notify-finish = note seed", "seed = {}", "repeat-after = 0.5")
		r.crash()
		d := r.start().awaitHealth(false, r.topic, "refused")
		r.Start()
		d.awaitHealth(true)
		r.hold("a")
		r.hold("b")
		r.publish(`{"id":"a"}`, `{"id":"b","exit":3}`)
		r.await(2, "start ")
		r.await(1, "seed")

		r.crash()
		d.awaitHealth(false, r.topic)
		r.letGo("a")
		r.letGo("b")
		d.awaitLog("keeping it on " + r.topic + ".failed")
		r.Start()
		r.await(r.count("seed")+2, "seed")
		r.publish(`{"id":"c"}`)
		r.await(1, "end c")
		r.settle()
		for _, event := range []string{"start a", "notify-finish a", "start b", "notify-fault b", "start c"} {
			if count := r.count(event); count != 1 {
				t.Errorf("%q happened %d times, want once", event, count)
			}
		}
		r.expectKept(r.topic+".failed", `{"id":"b","exit":3}`)
	})
}

func TestOneDaemonServesBothBrokers(t *testing.T) {
	r := onNSQ(t)
	other := newRig(t, rabbit{testserver.SharedRabbitMQ(t), t})
	r.configure(fmt.Sprintf("[topic %q]", other.topic), other.setting())
	r.start()
	r.publish(`{"id":"nsq"}`)
	other.publish(`{"id":"amqp"}`)
	r.expectEventsInAnyOrder("start nsq", "end nsq", "start amqp", "end amqp")
}

// startHost starts a daemon of a per-host topic whose jobs have the host's name as their id.
func (r *rig) startHost(host string, settings ...string) {
	r.configure(append(settings, "per-host = true", "cmd = job "+host, "[common]", "client-id = "+host)...)
	r.start().awaitHealth(true)
}

func TestPerHostTopicHasAQueueAndLocksForEachHost(t *testing.T) {
	eachBroker(t, func(_ *testing.T, r *rig) {
		r.startHost("one")
		r.startHost("two")
		r.hold("one")
		r.run(0, "publish", "--topic="+r.topic, "--host=one", "{}")
		r.await(1, "start one")
		r.run(0, "publish", "--topic="+r.topic, "{}") // the file is now host two's
		r.await(1, "end two")
		r.letGo("one")
		r.expectEvents("start one", "start two", "end two", "end one")
	})
}

func TestExistingExchangeAndQueueAreUsedAsTheyAre(t *testing.T) {
	t.Parallel()
	server := rabbit{testserver.SharedRabbitMQ(t), t}
	r, channel := newRig(t, server), server.channel()
	must(t, channel.ExchangeDeclare(r.topic, amqp091.ExchangeTopic, false, false, false, false, nil))
	_, err := channel.QueueDeclare(r.topic, false, false, false, false, amqp091.Table{"x-max-length": 99})
	must(t, err)
	must(t, channel.QueueBind(r.topic, "jobs.*", r.topic, false, nil))
	r.write("foreman.ini", "[common]", "store = "+r.store, r.setting(),
		`[topic "jobs"]`, "cmd = note {{.id}}", "exchange = "+r.topic, "queue = "+r.topic, "routing-key = jobs.ours")
	r.start()
	server.publishPlain(r.topic, "jobs.theirs", `{"id":"theirs"}`)
	r.run(0, "publish", "--topic=jobs", `{"id":"ours"}`)
	r.expectEventsInAnyOrder("ours", "theirs")
}
