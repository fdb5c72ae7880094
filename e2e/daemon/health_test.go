//go:build linux

package daemon

import (
	"encoding/json"
	"net"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/runsingle/runsingle/internal/testserver"
	"github.com/runsingle/runsingle/queue"
)

func TestHealthNamesASilentStore(t *testing.T) {
	r := onNSQ(t)
	server := testserver.SharedMySQL(t)
	proxy, database := testserver.NewProxy(t, server.Addr), server.NewDatabase(t)
	r.store = database.URLVia(proxy.Addr)
	d := r.prepare("consume")
	d.listen = testserver.FreeAddr(t)
	r.configure("[common]", "listen = "+d.listen)
	d.launch().awaitHealth(true, "ok")
	proxy.Silence()
	if _, body := d.awaitHealth(false, "store unavailable").get("/healthz"); strings.Contains(body, database.Password) {
		t.Error("the password is in ", body)
	}
	proxy.Heal()
	d.awaitHealth(true)
}

func TestMetricsCountJobs(t *testing.T) {
	eachBroker(t, func(t *testing.T, r *rig) {
		r.configure("max-attempts = 2")
		d := r.start()
		r.publish(`{"id":"good"}`, `{"id":"broken","exit":1}`, retryOnce, "text")
		r.awaitOutcome(2, queue.Failed)
		r.awaitOutcome(1, queue.Invalid)
		for outcome, want := range map[queue.Outcome]int{queue.Succeeded: 1, queue.Failed: 2, queue.Retried: 1, queue.Invalid: 1, queue.Busy: 0} {
			if got := r.total(outcome); got != want {
				t.Errorf("%s: %d, want %d", outcome, got, want)
			}
		}
		for name, want := range map[string]int{
			"job_duration_seconds_count": 4, "lock_wait_seconds_count": 4 + r.total(queue.Postponed), "jobs_in_flight": 0, "locks_lost_total": 0,
		} {
			if got := d.metric(name, ""); got != want {
				t.Errorf("%s: %d, want %d", name, got, want)
			}
		}
		_, body := d.get("/metrics")
		expectMatch(t, body, "^# TYPE runsingle_jobs_total counter$", "^# TYPE runsingle_job_duration_seconds histogram$", "^# TYPE runsingle_jobs_in_flight gauge$")
	})
}

func TestJSONLogsCoverTheDaemonAndItsWorkers(t *testing.T) {
	r := onNSQ(t)
	r.write("worker", `echo 'say "hi"'; echo trouble >&2; exit 3`)
	r.configure("cmd = sh worker", `[topic "unreachable"]`, "nsqd = "+testserver.FreeAddr(t))
	d := r.start("--log-format=json")
	r.publish(`{"task_id":9007199254740993}`)
	r.awaitOutcome(1, queue.Failed)
	d.awaitLog("refused")
	d.stop()
	for line := range strings.Lines(d.stdout() + d.stderr()) {
		var record struct{ Time, Level, Msg string }
		if err := json.Unmarshal([]byte(line), &record); err != nil || record.Time == "" || record.Level == "" || record.Msg == "" {
			t.Errorf("not a log record: %s", line)
		}
	}
	labels := `"topic":"` + r.topic + `","id":"[0-9a-f]{16}",`
	expectMatch(t, d.stdout(), `"say \\"hi\\"",`+labels+`"stream":"stdout","task_id":9007199254740993`)
	expectMatch(t, d.stderr(), `"trouble",`+labels+`"stream":"stderr"`, `"ERROR","msg":"worker error: exit status 3",`+labels)
}

func TestSystemdHearsOfReadinessAndStopping(t *testing.T) {
	r := onNSQ(t)
	address := filepath.Join(strings.TrimPrefix(r.store, "file://"), "notify") // short enough for a socket
	socket, err := net.ListenPacket("unixgram", address)
	must(t, err)
	defer socket.Close()
	must(t, socket.SetDeadline(time.Now().Add(time.Minute)))
	expect := func(want string) {
		var state [100]byte
		if n, _, err := socket.ReadFrom(state[:]); string(state[:n]) != want {
			t.Fatalf("got %q (%v), want %s", state[:n], err, want)
		}
	}
	r.configure()
	d := r.prepare("consume")
	d.cmd.Env = append(d.cmd.Env, "NOTIFY_SOCKET="+address)
	d.launch()
	expect("READY=1")
	d.signal(syscall.SIGTERM)
	expect("STOPPING=1")
	d.expectExit(0)
}
