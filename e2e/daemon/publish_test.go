//go:build linux

package daemon

import (
	"strings"
	"testing"
	"time"

	"github.com/runsingle/runsingle/internal/testserver"
)

// publishLines runs publish with flags alone, and returns its stderr.
func (r *rig) publishLines(status int, lines ...string) string {
	r.t.Helper()
	p := r.prepare("publish", "--topic="+r.topic, "--"+strings.Replace(r.setting(), " = ", "=", 1))
	p.cmd.Stdin = strings.NewReader(strings.Join(lines, "\n"))
	return p.launch().expectExit(status).stderr()
}

func TestPublishSendsItsArgumentOrItsLines(t *testing.T) {
	eachBroker(t, func(t *testing.T, r *rig) {
		lines := jobs("", 300, "")
		printed := r.publishLines(0, lines...)
		r.configure()
		const argument = `{ "n": 1.50, "s": "é,\n" }`
		if printed += r.run(0, "publish", "--topic="+r.topic, argument).stderr(); printed != "" {
			t.Errorf("a success printed %q", printed)
		}
		r.expectKept(r.topic, append(lines, argument)...)
	})
}

func TestPublishNamesABadLineAndTheCountSent(t *testing.T) {
	eachBroker(t, func(t *testing.T, r *rig) {
		expectMatch(t, r.publishLines(exitBadData, `{"id":1}`, "", `{"id":2}`, `{"id":`, `{"id":3}`), `line 4 is not valid JSON.*\(2 sent`)
		r.configure()
		expectMatch(t, r.run(exitBadData, "publish", "--topic="+r.topic, "[1]").stderr(), "not a JSON object")
		r.expectKept(r.topic, `{"id":1}`, `{"id":2}`)
	})
}

func TestPublishDelays(t *testing.T) {
	eachBroker(t, func(t *testing.T, r *rig) {
		r.configure()
		r.start().awaitHealth(true)
		r.run(0, "publish", "--topic="+r.topic, "--delay=30m", `{"id":"much-later"}`)
		begun := time.Now()
		r.run(0, "publish", "--topic="+r.topic, "--delay=3", `{"id":"soon"}`)
		r.await(1, "end soon")
		if took := time.Since(begun); took < 3*time.Second || r.count("start ") != 1 {
			t.Errorf("a message ran early, after %v", took)
		}
	})
}

func TestPublishFailsUnlessTheBrokerConfirms(t *testing.T) {
	r := onNSQ(t)
	r.configure()
	topic := "--topic=" + r.topic
	expectMatch(t, r.run(exitUnavailable, "publish", topic, "--delay=2h", "{}").stderr(), "2h.* above its maximum of 1h")
	expectMatch(t, r.run(exitUsage, "publish", topic, "--delay=-1", "{}").stderr(), "delay")
	expectMatch(t, r.publishLines(exitUnavailable, "{}", `{"pad":"`+strings.Repeat("x", 2<<20)+`"}`), `line 2 .*\(1 sent.*too big`)
	r.expectKept(r.topic, "{}")

	absent := testserver.FreeAddr(t)
	for _, flag := range []string{"--nsqd=" + absent, "--amqp=amqp://me:secret@" + absent} {
		if text := r.run(exitUnavailable, "publish", topic, flag, "{}").stderr(); !strings.Contains(text, absent) || strings.Contains(text, "secret") {
			t.Errorf("%s: %s", flag, text)
		}
	}
}
