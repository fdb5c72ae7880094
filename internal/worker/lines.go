package worker

import (
	"bytes"
	"io"
	"log/slog"
	"os"
	"sync"

	"github.com/runsingle/runsingle/internal/argv"
	"github.com/runsingle/runsingle/internal/logline"
	"github.com/runsingle/runsingle/queue"
)

// A longer line is passed on in pieces.
const maxLine = 4 << 20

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
