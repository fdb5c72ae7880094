// Package lockdriver provides named locks that exclude each other across
// processes and hosts.
//
// Callers use [Do], or [Get] and [Release], with a driver from the mysql, file
// or memcache package. A held lock renews itself, and its context is cancelled
// before anyone else could take it.
//
// Drivers implement [LockDriver] and are checked with package drivertest.
package lockdriver

import (
	"context"
	"math"
	"strings"
)

// A LockDriver stores entries and decides nothing: expiry, waiting, retries
// and renewal all happen above it.
//
// Methods are safe for concurrent use and return soon after ctx ends. Each
// write is atomic. After an error a write may or may not have happened, or may
// happen later; callers find out by loading. An error that trying again cannot
// cure should wrap [ErrRefused].
//
// Names are up to 255 characters of UTF-8 and match exactly. Values are up to
// [MaxValue] bytes of printable ASCII.
type LockDriver interface {
	// Load returns the entry under name, expired or not. Entry.Now is set
	// even when none is found.
	Load(ctx context.Context, name string) (e Entry, found bool, err error)

	// Insert creates an entry that starts at the store's present time, unless
	// one exists, expired or not. The result is only good for passing to
	// Delete: its Start and Now may be zero.
	Insert(ctx context.Context, name, value string, ttl int64) (e Entry, inserted bool, err error)

	// Replace sets the value and TTL of an entry that is still as old
	// describes it, and keeps its Start. Old comes from Load or Replace.
	// Writing what is already there counts as replaced.
	Replace(ctx context.Context, old Entry, value string, ttl int64) (e Entry, replaced bool, err error)

	// Delete removes an entry that is still as old describes it.
	Delete(ctx context.Context, old Entry) (deleted bool, err error)

	// List returns the entries whose names start with prefix, in any order.
	// A store that cannot list returns [errors.ErrUnsupported].
	List(ctx context.Context, prefix string) ([]Entry, error)

	// Close frees the driver's resources. It removes no entry.
	Close() error
}

const (
	// MaxValue is the longest Entry.Value, in bytes.
	MaxValue = 255
	// MarkPrefix starts the names of marks: entries that are not locks but
	// state that outlives a run. No task name may start with it.
	MarkPrefix = "runsingle:"
	// Forever is the TTL of an entry that was stored without one.
	Forever = math.MaxInt64 / 2
)

// An Entry is a lock or a mark as stored. Times are whole seconds on the
// store's own clock.
type Entry struct {
	// Name is as stored. It differs from the name asked for only in a store
	// that cannot tell the two apart.
	Name  string
	Value string
	// Start is the Unix time of the insert.
	Start int64
	// TTL counts from Start.
	TTL int64

	// Now is the Unix time at which the entry was read, rounded down.
	Now int64
	// Slack is how many seconds beyond that rounding Now can be behind.
	Slack int64
	// Owner is what the store knows of the process that inserted a lock.
	Owner Liveness
	// Version is for the driver's own use. Callers pass it back untouched.
	Version any
}

// Liveness is a store's knowledge of a process. Most stores have none.
type Liveness int

// A lock with an Unknown owner goes stale when its time is up. An Alive
// owner's never does, and a Dead owner's is stale at once.
const (
	Unknown Liveness = iota
	Alive
	Dead
)

// IsMark reports whether the entry is a mark, which must outlive its writer.
func (e Entry) IsMark() bool { return strings.HasPrefix(e.Name, MarkPrefix) }

// Stale reports whether the entry no longer counts and may be removed.
func (e Entry) Stale() bool {
	return e.Owner == Dead || e.Owner == Unknown && e.Start+e.TTL+e.Slack < e.Now
}
