package worker

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/runsingle/runsingle/internal/argv"
	"github.com/runsingle/runsingle/internal/logline"
	"github.com/runsingle/runsingle/queue"
)

const (
	// A pipe always takes this much without a reader.
	pipeMinimum = 4096
	// And never holds more than this, for an unprivileged process.
	pipeMaximum = 1 << 20
	// A longer line is passed on in pieces.
	maxLine = 4 << 20
)

// Stdout and Stderr are the daemon's. Their writes take turns, because the two
// may be one pipe, which would mix a large write with another.
var (
	Stdout, Stderr io.Writer = inTurn{os.Stdout}, inTurn{os.Stderr}
	writing        sync.Mutex
)

type inTurn struct{ file *os.File }

func (w inTurn) Write(text []byte) (int, error) {
	writing.Lock()
	defer writing.Unlock()
	return w.file.Write(text)
}

// A plumbing is a command's stdin, stdout and stderr.
type plumbing struct {
	ends    []*os.File // to close when the command has ended
	outputs []*os.File
	relayed sync.WaitGroup
}

func (p *plumbing) open(m *queue.Message, asJSON bool) (files [3]uintptr, err error) {
	for i := range files {
		r, w, err := os.Pipe()
		if err != nil {
			return files, err
		}
		if i == 0 {
			files[i], p.ends = r.Fd(), append(p.ends, r, w)
			feed(w, slices.Concat(m.Body, []byte("\n")))
			continue
		}
		files[i], p.ends, p.outputs = w.Fd(), append(p.ends, w), append(p.outputs, r)
		p.relayed.Add(1)
		go relay(r, &lineWriter{message: m, isStderr: i == 2, asJSON: asJSON}, sync.OnceFunc(p.relayed.Done))
	}
	return files, nil
}

// feed drops what the command leaves unread.
func feed(stdin *os.File, input []byte) {
	write := func() {
		_, _ = stdin.Write(input)
		stdin.Close()
	}
	if len(input) <= pipeMinimum {
		write()
	} else {
		go write()
	}
}

// close returns once all that the command wrote has been passed on. It does not
// wait for a daemon that the command has left holding the pipes.
func (p *plumbing) close() {
	for _, f := range p.ends {
		f.Close()
	}
	for _, f := range p.outputs {
		_ = f.SetReadDeadline(time.Unix(0, 1))
	}
	p.relayed.Wait()
}

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// relay copies until every writer has gone. A deadline tells it that the
// command has ended: it empties the pipe, calls caughtUp, and carries on.
func relay(pipe *os.File, out *lineWriter, caughtUp func()) {
	buf := buffers.Get().(*[32 << 10]byte)
	defer buffers.Put(buf)
	defer caughtUp()
	defer out.flush()
	defer pipe.Close()
	for {
		n, err := pipe.Read(buf[:])
		out.write(buf[:n])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			if err = pipe.SetReadDeadline(time.Time{}); drain(pipe, buf[:], out) {
				return
			}
			out.flush()
			caughtUp()
		}
		if err != nil {
			return
		}
	}
}

// drain reads what is in the pipe now, and reports whether that was the end.
func drain(pipe *os.File, buf []byte, out *lineWriter) (ended bool) {
	raw, err := pipe.SyscallConn()
	return err != nil || raw.Control(func(fd uintptr) {
		for range pipeMaximum / len(buf) {
			n, _ := syscall.Read(int(fd), buf)
			if ended = n == 0; n <= 0 {
				return
			}
			out.write(buf[:n])
		}
	}) != nil || ended
}

// A lineWriter passes on whole lines, each labelled with its message.
type lineWriter struct {
	message          *queue.Message
	isStderr, asJSON bool
	partial          []byte
}

func (w *lineWriter) write(data []byte) {
	end := bytes.LastIndexByte(data, '\n') + 1
	if end > 0 {
		w.emit(append(w.partial, data[:end]...))
		w.partial = nil
	}
	if w.partial = append(w.partial, data[end:]...); len(w.partial) >= maxLine {
		w.flush()
	}
}

func (w *lineWriter) flush() {
	if len(w.partial) > 0 {
		w.emit(w.partial)
		w.partial = nil
	}
}

// emit makes one write, so that lines from parallel workers do not mix.
func (w *lineWriter) emit(lines []byte) {
	m, out, stream := w.message, Stdout, "stdout"
	if w.isStderr {
		out, stream = Stderr, "stderr"
	}
	labels, attrs := []string{m.Topic, m.ID}, []any{"topic", m.Topic, "id", m.ID, "stream", stream}
	if task := m.Fields["task_id"]; task != nil {
		labels, attrs = append(labels, argv.Print(task)), append(attrs, "task_id", task)
	}
	var text bytes.Buffer
	prefix := logline.Prefix(labels...)
	put := func(line []byte) {
		text.Write(append(append(append(text.AvailableBuffer(), prefix...), line...), '\n'))
	}
	if w.asJSON {
		log := slog.New(slog.NewJSONHandler(&text, nil)).With(attrs...)
		put = func(line []byte) { log.Info(string(line)) }
	}
	for line := range bytes.Lines(lines) {
		put(bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")))
	}
	_, _ = out.Write(text.Bytes())
}
