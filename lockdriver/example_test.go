package lockdriver_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/runsingle/runsingle/lockdriver"
	"github.com/runsingle/runsingle/lockdriver/file"
)

func ExampleDo() {
	dir, _ := os.MkdirTemp("", "locks")
	defer os.RemoveAll(dir)
	store := file.New(dir) // or mysql.Open, mysql.New, memcache.Open
	defer store.Close()

	err := lockdriver.Do(context.Background(), store, "billing", lockdriver.Options{Timeout: time.Hour},
		func(ctx context.Context) error {
			fmt.Println("billing") // stop if ctx ends: the lock is being lost
			return nil
		})
	fmt.Println(err)
	// Output:
	// billing
	// <nil>
}

func ExampleGet() {
	dir, _ := os.MkdirTemp("", "locks")
	defer os.RemoveAll(dir)
	store := file.New(dir)
	defer store.Close()

	opts := lockdriver.Options{Timeout: time.Hour, Lease: 10 * time.Second}
	lock, err := lockdriver.Get(context.Background(), store, "backup", opts)
	if err != nil {
		log.Print(err)
		return
	}
	_, err = lockdriver.Get(context.Background(), store, "backup", opts)
	if busy, ok := errors.AsType[*lockdriver.BusyError](err); ok {
		fmt.Println(busy.Name, "is", busy.Holder.State)
	}
	fmt.Println(lockdriver.Release(lock))
	// Output:
	// backup is held
	// <nil>
}
