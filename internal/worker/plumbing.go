package worker

import (
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/runsingle/runsingle/queue"
)

const (
	// A pipe always takes this much without a reader.
	pipeMinimum = 4096
	// And never holds more than this, for an unprivileged process.
	pipeMaximum = 1 << 20
	// A command that ends sooner has its output read afterwards, which saves
	// two goroutines and a dozen system calls.
	relayAfter = 10 * time.Millisecond
)

// A plumbing is a command's stdin, stdout and stderr.
type plumbing struct {
	theirs  []int    // the command's ends
	feeding *os.File // a large input, still being written
	outputs []*output
	timer   *time.Timer
	relayed chan struct{} // closed once the timer has started the relays
}

func (p *plumbing) open(m *queue.Message, asJSON bool) (files [3]uintptr, err error) {
	for i := range files {
		ends, err := newPipe()
		if err != nil {
			return files, os.NewSyscallError("pipe", err)
		}
		theirs := ends[min(i, 1)]
		files[i], p.theirs = uintptr(theirs), append(p.theirs, theirs)
		if i == 0 {
			p.feed(ends[1], slices.Concat(m.Body, []byte("\n")))
		} else {
			p.outputs = append(p.outputs, newOutput(ends[0], lineWriter{message: m, isStderr: i == 2, asJSON: asJSON}))
		}
	}
	p.relayed = make(chan struct{})
	p.timer = time.AfterFunc(relayAfter, func() {
		defer close(p.relayed)
		for _, o := range p.outputs {
			o.startRelay()
		}
	})
	return files, nil
}

// feed drops what the command leaves unread.
func (p *plumbing) feed(fd int, input []byte) {
	if len(input) <= pipeMinimum {
		_, _ = syscall.Write(fd, input)
		_ = syscall.Close(fd)
		return
	}
	_ = syscall.SetNonblock(fd, true)
	p.feeding = os.NewFile(uintptr(fd), "stdin")
	go func() {
		_, _ = p.feeding.Write(input)
		p.feeding.Close()
	}()
}

// close returns once all that the command wrote has been passed on. It does not
// wait for a daemon that the command has left holding the pipes.
func (p *plumbing) close() {
	for _, fd := range p.theirs {
		_ = syscall.Close(fd)
	}
	if p.feeding != nil {
		p.feeding.Close()
	}
	if p.timer != nil && !p.timer.Stop() {
		<-p.relayed
	}
	for _, o := range p.outputs {
		o.catchUp()
	}
}

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// An output is the reading end of a command's stdout or stderr.
type output struct {
	lineWriter
	fd       int
	pipe     *os.File // once relayed
	caughtUp chan struct{}
}

func newOutput(fd int, lines lineWriter) *output {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK)
	return &output{lineWriter: lines, fd: fd}
}

func (o *output) catchUp() {
	switch {
	case o.pipe != nil:
		_ = o.pipe.SetReadDeadline(time.Unix(0, 1))
		<-o.caughtUp
	case o.drain():
		_ = syscall.Close(o.fd)
	default:
		o.startRelay()
	}
}

// startRelay copies until every writer has gone. A deadline tells it that the
// command has ended: it empties the pipe, says so, and carries on.
func (o *output) startRelay() {
	o.pipe, o.caughtUp = os.NewFile(uintptr(o.fd), "output"), make(chan struct{}, 1)
	go func() {
		buf := buffers.Get().(*[32 << 10]byte)
		defer buffers.Put(buf)
		defer close(o.caughtUp)
		defer o.flush()
		defer o.pipe.Close()
		for {
			n, err := o.pipe.Read(buf[:])
			o.write(buf[:n])
			if errors.Is(err, os.ErrDeadlineExceeded) {
				o.drain()
				err = o.pipe.SetReadDeadline(time.Time{})
				o.caughtUp <- struct{}{}
			}
			if err != nil {
				return
			}
		}
	}()
}

// drain passes on what is in the pipe now, and reports whether that was the end.
func (o *output) drain() (ended bool) {
	buf := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buf)
	defer o.flush()
	for range pipeMaximum / len(buf) {
		n, _ := syscall.Read(o.fd, buf[:])
		if n <= 0 {
			return n == 0
		}
		o.write(buf[:n])
	}
	return false
}
