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
		ctx := context.Background()
		for _, name := range g.Forget {
			if err := record.Of(driver, name).Forget(ctx); err != nil {
				return err
			}
		}
		removed, err := lockdriver.Sweep(ctx, driver, "")
		if errors.Is(err, errors.ErrUnsupported) {
			in.log.Info("this store cannot list, and drops expired entries by itself; `runsingle release NAME` removes one stale lock")
		} else if err != nil {
			return err
		}
		return report(g.Report, "REMOVED", []gcRow{{removed}})
	})
}
