package runner_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/runsingle/runsingle/lockdriver/file"
	"github.com/runsingle/runsingle/runner"
)

type refresh struct{}

func (refresh) ID() string              { return "refresh" }
func (refresh) Interval() time.Duration { return time.Hour }

func (refresh) Run(_ context.Context, _ time.Time, opts *runner.Options) error {
	fmt.Println("refreshing", opts.Workspace)
	return nil
}

func init() { runner.Register(refresh{}) }

func Example() {
	dir, _ := os.MkdirTemp("", "locks")
	defer os.RemoveAll(dir)
	store := file.New(dir) // instances on several hosts share a mysql store
	defer store.Close()

	scheduler, err := runner.New(runner.Config{
		Store:      store,
		Workspaces: func(context.Context) ([]string, error) { return []string{"acme"}, nil },
		Logger:     slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Print(err)
		return
	}
	// A service calls scheduler.Loop(ctx, time.Minute) instead.
	for range 2 {
		fmt.Println(scheduler.Tick(context.Background(), time.Now()))
	}
	// Output:
	// refreshing acme
	// [{acme refresh}] <nil>
	// [] <nil>
}
