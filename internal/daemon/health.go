package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/runsingle/runsingle/lockdriver"
)

// Less than a monitor's usual timeout, so that it gets the reason.
const storePatience = 900 * time.Millisecond

func (d *Daemon) serve(address string) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("listen: %w; use a free HOST:PORT, such as 127.0.0.1:9750", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", d.health)
	mux.HandleFunc("GET /metrics", d.metrics)
	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(d.log.Handler(), slog.LevelWarn),
	}
	go server.Serve(listener) //nolint:errcheck // it ends only by Close
	return func() { server.Close() }, nil
}

func (d *Daemon) health(w http.ResponseWriter, r *http.Request) {
	var problems []string
	ctx, cancel := context.WithTimeout(r.Context(), storePatience)
	defer cancel()
	if err := lockdriver.Ping(ctx, d.store); err != nil {
		problems = append(problems, err.Error())
	}
	for _, t := range d.topics {
		if err := t.config.Broker.Health(); err != nil {
			problems = append(problems, fmt.Sprintf("topic %q: %v", t.Name, err))
		}
	}
	if len(problems) > 0 {
		http.Error(w, strings.Join(problems, "\n"), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
