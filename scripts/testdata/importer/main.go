// Importer uses lockdriver, runner and queue from outside their module.
//
// Usage: importer LOCK-FOLDER NSQD-ADDRESS
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/runsingle/runsingle/lockdriver"
	"github.com/runsingle/runsingle/lockdriver/file"
	"github.com/runsingle/runsingle/queue"
	"github.com/runsingle/runsingle/queue/nsq"
	"github.com/runsingle/runsingle/runner"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	store := file.New(os.Args[1])
	lockTwice(ctx, store)
	tickTwice(ctx, store)
	consumeOne(ctx, store, os.Args[2])
}

func lockTwice(ctx context.Context, store lockdriver.LockDriver) {
	options := lockdriver.Options{Timeout: time.Minute}
	lock, err := lockdriver.Get(ctx, store, "import", options)
	must(err)
	if _, err := lockdriver.Get(ctx, store, "import", options); errors.Is(err, lockdriver.ErrBusy) {
		fmt.Println("busy")
	}
	must(lockdriver.Release(lock))
}

type hourly struct{}

func (hourly) ID() string              { return "hourly" }
func (hourly) Interval() time.Duration { return time.Hour }

func (hourly) Run(context.Context, time.Time, *runner.Options) error {
	fmt.Println("ran")
	return nil
}

func tickTwice(ctx context.Context, store lockdriver.LockDriver) {
	scheduler, err := runner.New(runner.Config{Store: store, Runners: []runner.Runner{hourly{}}})
	must(err)
	for range 2 {
		_, err := scheduler.Tick(ctx, time.Now())
		must(err)
	}
}

func consumeOne(ctx context.Context, store lockdriver.LockDriver, nsqd string) {
	broker, err := nsq.New(nsq.Config{Topic: "import", NSQD: []string{nsqd}})
	must(err)
	defer broker.Close()
	must(broker.Publish(ctx, 0, []byte(`{"word":"hello"}`)))
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	consumer, err := queue.New(queue.Config{Broker: broker, Store: store, Handler: func(_ context.Context, m *queue.Message) error {
		fmt.Println("handled", m.Fields["word"])
		stop()
		return nil
	}})
	must(err)
	must(consumer.Run(ctx))
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
