package main

import (
	"testing"

	"github.com/runsingle/runsingle/lockdriver"
	"github.com/runsingle/runsingle/lockdriver/drivertest"
)

func TestContract(t *testing.T) {
	path := jsonFile(t.TempDir() + "/locks.json")
	if err := drivertest.Check(t.Context(), func() (lockdriver.LockDriver, error) { return path, nil }); err != nil {
		t.Fatal(err)
	}
}
