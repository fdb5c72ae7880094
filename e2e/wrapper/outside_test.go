package wrapper

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func goTool(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("go %v: %v\n%s", args, err, out)
	}
	return string(out)
}

func TestFourthDriverInAnotherModule(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	root, _ := filepath.Abs("../..")
	if err := os.CopyFS(dir, os.DirFS("testdata/fourth")); err != nil {
		t.Fatal(err)
	}
	goTool(t, dir, "mod", "init", "example.com/fourth")
	goTool(t, dir, "work", "init", ".", root)
	goTool(t, dir, "test", ".")
	goTool(t, dir, "build", "-o", "runsingle", ".")
	locked := []string{dir + "/runsingle", "--store=json://" + dir + "/locks.json", "--task_name=a", "--timeout=60", "--conflict-exit-code=9", "--"}
	if out, err := exec.Command(locked[0], append(append(locked[1:], locked...), "true")...).CombinedOutput(); status(err) != 9 {
		t.Fatalf("the inner call was not skipped: %v\n%s", err, out)
	}
}

func TestLibrariesLinkOnlyTheirOwnClients(t *testing.T) {
	t.Parallel()
	for pkg, own := range map[string]string{
		"lockdriver/file": "", "lockdriver/memcache": "", "lockdriver/mysql": "go-sql-driver",
		"runner": "", "queue": "", "queue/nsq": "nsqio/go-nsq", "queue/amqp": "amqp091",
	} {
		deps := goTool(t, "../..", "list", "-deps", "./"+pkg)
		for _, client := range []string{"go-sql-driver", "nsqio/go-nsq", "amqp091", "kong", "internal/job"} {
			if strings.Contains(deps, client) != (client == own) {
				t.Errorf("%s: linking %s is %v", pkg, client, client != own)
			}
		}
	}
}
