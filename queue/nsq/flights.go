package nsq

import (
	"sync"
	"time"

	gonsq "github.com/nsqio/go-nsq"
)

// flights mirrors nsqd's timers for the messages in flight on one connection.
type flights struct {
	// A message lasts for timeout after its last TOUCH, and for lifetime at
	// most. Both stop short of nsqd's figures, to allow for time in transit.
	timeout, lifetime time.Duration

	mu   sync.Mutex
	byID map[gonsq.MessageID]*flight
}

// A flight is one delivery, from its arrival to its verdict.
type flight struct {
	owner   *flights
	id      gonsq.MessageID
	arrived time.Time
	touched time.Time
	// lost is closed once nsqd may have taken the message back.
	lost chan struct{}
}

func newFlights(msgTimeout, maxMsgTimeout time.Duration) *flights {
	timeout := min(msgTimeout, maxMsgTimeout)
	margin := min(timeout/5, 2*time.Second)
	return &flights{
		timeout:  timeout - margin,
		lifetime: maxMsgTimeout - margin,
		byID:     map[gonsq.MessageID]*flight{},
	}
}

func (fs *flights) touchInterval() time.Duration { return fs.timeout / 4 }

// add starts a flight. An earlier one of the same message has timed out.
func (fs *flights) add(id gonsq.MessageID) *flight {
	fs.lose(id)
	now := time.Now()
	f := &flight{owner: fs, id: id, arrived: now, touched: now, lost: make(chan struct{})}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.byID[id] = f
	return f
}

func (fs *flights) remove(f *flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.byID[f.id] == f {
		delete(fs.byID, f.id)
	}
}

func (fs *flights) lose(id gonsq.MessageID) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f := fs.byID[id]; f != nil {
		f.loseLocked()
	}
}

func (fs *flights) loseAll() {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for _, f := range fs.byID {
		f.loseLocked()
	}
}

// touch renews the flights that are still ours, and returns the commands
// that do the same in nsqd.
func (fs *flights) touch() []*gonsq.Command {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	now := time.Now()
	var commands []*gonsq.Command
	for id, f := range fs.byID {
		// Sparing young flights keeps a TOUCH from crossing a quick job's FIN.
		if !f.reclaimedLocked(now) && now.Sub(f.touched) >= fs.touchInterval()/2 {
			f.touched = now
			commands = append(commands, gonsq.Touch(id))
		}
	}
	return commands
}

func (f *flight) reclaimed() bool {
	f.owner.mu.Lock()
	defer f.owner.mu.Unlock()
	return f.reclaimedLocked(time.Now())
}

func (f *flight) reclaimedLocked(now time.Time) bool {
	if now.Sub(f.touched) >= f.owner.timeout || now.Sub(f.arrived) >= f.owner.lifetime {
		f.loseLocked()
	}
	return f.isLost()
}

func (f *flight) loseLocked() {
	if !f.isLost() {
		close(f.lost)
	}
}

func (f *flight) isLost() bool {
	select {
	case <-f.lost:
		return true
	default:
		return false
	}
}
