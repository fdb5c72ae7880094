package lockdriver

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/runsingle/runsingle/internal/host"
	"github.com/runsingle/runsingle/internal/retry"
)

// State is how a lock looks to anyone but its holder.
type State string

// The states of a lock.
const (
	// Held means in force and within its timeout.
	Held State = "held"
	// Overdue means in force, but past the timeout that its holder gave.
	Overdue State = "overdue"
	// Stale means expired or abandoned. The next Get collects it.
	Stale State = "stale"
)

// A Holder describes a stored lock. Times are to the second, on the store's
// clock.
type Holder struct {
	Name  string
	State State
	// Host is the holder's host name, or whatever another program stored.
	Host string
	// PID and ID are zero for another program's lock. ID is [Lock.ID].
	PID int
	ID  string

	Since     time.Time
	Age       time.Duration
	ExpiresIn time.Duration
	// Revoked is set once [Revoke] has asked the holder to stop.
	Revoked bool
	// Died is set if the holder ran on this machine and is known to be gone.
	Died bool
}

func (h Holder) String() string {
	who := strconv.Quote(h.Host)
	if h.PID != 0 {
		who += fmt.Sprintf(" (pid %d)", h.PID)
	}
	switch h.State {
	case Stale:
		return fmt.Sprintf("stale: taken by %s %v ago and never released", who, h.Age)
	case Overdue:
		return fmt.Sprintf("overdue: held by %s for %v, past its timeout", who, h.Age)
	default:
		return fmt.Sprintf("held by %s for %v", who, h.Age)
	}
}

// Holder describes the lock that the entry stores.
func (e Entry) Holder() Holder {
	c := parseClaim(e.Value)
	h := Holder{
		Name: e.Name, State: Held, Host: c.host, PID: c.pid, ID: c.id, Revoked: c.revoked, Died: c.diedHere(),
		Since: time.Unix(e.Start, 0), Age: duration(max(0, e.Now-e.Start)), ExpiresIn: duration(e.Start + e.TTL - e.Now),
	}
	switch {
	case e.Stale():
		h.State = Stale
	case c.id != "" && e.Now-e.Start > c.timeout, e.TTL == Forever:
		h.State = Overdue
	}
	return h
}

// Inspect describes the lock under name without taking it.
func Inspect(ctx context.Context, driver LockDriver, name string) (h Holder, found bool, err error) {
	if err := CheckName(name); err != nil {
		return h, false, err
	}
	err = retry.Do(ctx, retry.Patience, func(ctx context.Context) (err error) {
		var e Entry
		if e, found, err = driver.Load(ctx, name); found {
			h = e.Holder()
		}
		return err
	})
	return h, found, err
}

// A claim is the value of a lock's entry. Its text is a stored format.
type claim struct {
	host    string
	pid     int
	timeout int64
	id      string // unique to one acquisition
	space   string // where pid has its meaning; see host.PIDSpace
	revoked bool
}

func newClaim(timeout time.Duration) claim {
	var id [8]byte
	_, _ = rand.Read(id[:]) // documented never to fail
	return claim{host: host.Name(), pid: os.Getpid(), timeout: seconds(timeout), id: hex.EncodeToString(id[:]), space: host.PIDSpace()}
}

func (c claim) String() string {
	text := fmt.Sprintf("%s pid=%d timeout=%d id=%s space=%s", c.host, c.pid, c.timeout, c.id, c.space)
	if c.revoked {
		text += revokedSuffix
	}
	return text
}

const revokedSuffix = " revoked"

// parseClaim skips fields that it does not know, so that later versions can
// add some. A value without an id is another program's, and is all host.
func parseClaim(value string) claim {
	var c claim
	name, fields, _ := strings.Cut(value, " ")
	for field := range strings.SplitSeq(fields, " ") {
		switch key, text, _ := strings.Cut(field, "="); key {
		case "pid":
			c.pid, _ = strconv.Atoi(text)
		case "timeout":
			c.timeout, _ = strconv.ParseInt(text, 10, 64)
		case "id":
			c.id = text
		case "space":
			c.space = text
		case "revoked":
			c.revoked = true
		}
	}
	if c.id == "" {
		return claim{host: value}
	}
	c.host = name
	return c
}
