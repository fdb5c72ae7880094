package command

import (
	"context"
	"errors"
	"strconv"

	"github.com/runsingle/runsingle/internal/record"
	"github.com/runsingle/runsingle/lockdriver"
)

type gc struct {
	Forget []string    `placeholder:"NAME" sep:"none" help:"Also remove a retired task's record. Repeatable."`
	Report reportFlags `embed:""`
}

type gcRow struct {
	Removed int `json:"removed"`
}

func (r gcRow) cells() []string { return []string{strconv.Itoa(r.Removed)} }

func (g *gc) run(in *invocation) error {
	return in.withStore(func(driver lockdriver.LockDriver) error {
		ctx, forgotten := context.Background(), 0
		for _, name := range g.Forget {
			history := record.Of(driver, name)
			last, _, err := history.Load(ctx)
			if err == nil && last.Start == 0 {
				in.log.Warn("no record to forget", "task", name)
			} else if err == nil {
				forgotten, err = forgotten+1, history.Forget(ctx)
			}
			if err != nil {
				return err
			}
		}
		removed, err := lockdriver.Sweep(ctx, driver, "")
		if errors.Is(err, errors.ErrUnsupported) {
			in.log.Info("this store cannot list, and drops expired entries by itself; `runsingle release NAME` removes one stale lock")
		} else if err != nil {
			return err
		}
		return report(g.Report, "REMOVED", []gcRow{{removed + forgotten}})
	})
}
