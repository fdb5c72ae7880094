package config_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/runsingle/runsingle/internal/config"
)

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "test.conf")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90": 90 * time.Second, "0.5": 500 * time.Millisecond, "010": 10 * time.Second, "0": 0, "5M": 5 * time.Minute,
		"1h30m": 90 * time.Minute, "2d": 48 * time.Hour, "1.5d": 36 * time.Hour, "1d2h": 26 * time.Hour,
	} {
		if got, err := config.Text(text).Duration(0); got != want || err != nil {
			t.Errorf("%s: %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "-1", "+1", "1d-2h", "d", "1h2d", "1d2", "0x10", "1e3", "1,5", "NaN", "999999d", "99999999999"} {
		if got, err := config.Text(text).Duration(0); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

const sample = `[common]
store = file
[topic "a"]
cmd = w \
  --flag
env = B=2
seed = {"type": "x;#\"y"} ; comment
seed = "{\"n\": 1}"
notify-start =
[default-topic]
env = A=1
notify-start = hook
failed-topic = ""
`

func TestFileAsPeopleSaveIt(t *testing.T) {
	want := config.Topic{
		Cmd: config.Text("w   --flag"), Env: []string{"A=1", "B=2"}, Seed: []string{`{"type": "x;#\"y"}`, `{"n": 1}`},
		NotifyStart: config.Text(""), FailedTopic: config.Text(""),
	}
	for _, text := range []string{
		sample, "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"), strings.TrimSpace(sample), "; old Mac\r" + strings.ReplaceAll(sample, "\n", "\r"),
		strings.NewReplacer("[topic", "\n\n[Topic", "seed", "\tSEED").Replace(sample),
	} {
		file, err := config.Read(write(t, text))
		if err != nil || !reflect.DeepEqual(*file.Topic["a"], want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestMistakesAreNamedInOneLine(t *testing.T) {
	for text, want := range map[string]string{
		"[common]\nstroe = secret\nx = 1":       `unknown key "stroe" in section "common"`,
		"[topic \"a\"]\ntask_name = secret":     `line 2: unknown key "task_name"`,
		"[comon]\nstore = secret":               `unknown section "comon"`,
		"store = secret":                        "line 1: expected section header",
		"[common]\nstore = \"secret":            "line 2",
		"[common]\nstore = sec\\ret":            "line 2",
		"[common]\nrecord = secret":             "true or false",
		"\xff\xfe[\x00c\x00":                    "save the file as UTF-8",
		"[common]\nmysql://u:secret_1@host/db":  "line 2",
		"[common]\nstore = a\\\"b\\\\c\nx_ = 1": "line ",
	} {
		path := write(t, text)
		_, err := config.Read(path)
		if err == nil || !strings.HasPrefix(err.Error(), path) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestStorePrecedence(t *testing.T) {
	for _, name := range []string{"RUNSINGLE_STORE", "RUNSINGLE_CONFIG"} {
		t.Setenv(name, "")
		os.Unsetenv(name)
	}
	from := config.Sources{SystemPath: filepath.Join(t.TempDir(), "absent")}
	want := func(store string, record bool) {
		t.Helper()
		if s, err := config.Load(from); s.Store != store || s.Record != record || err != nil {
			t.Fatalf("%+v, %v", s, err)
		}
	}
	want("", false)
	from.SystemPath = write(t, "[common]\nstore = system\nrecord = yes")
	want("system", true)
	t.Setenv("RUNSINGLE_CONFIG", write(t, "[common]\nchannel = x"))
	want("system", true)
	from.ConfigFlag = config.Text(write(t, "[common]\nstore = named\nrecord = no"))
	want("named", false)
	t.Setenv("RUNSINGLE_STORE", "env")
	want("env", false)
	from.StoreFlag = config.Text("flag")
	want("flag", false)
	from.StoreFlag = config.Text("")
	if _, err := config.Load(from); err == nil {
		t.Fatal("an empty --store fell back on another")
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := config.Read(write(t, text)); err != nil && strings.Contains(err.Error(), "\n") {
			t.Fatalf("more than one line: %v", err)
		}
	})
}
