package testserver

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// rabbitBin holds Debian's copy of the upstream scripts. Those on PATH switch user.
const rabbitBin = "/usr/lib/rabbitmq/bin/"

// RabbitOptions changes RabbitMQ's defaults. Zero fields keep them.
type RabbitOptions struct {
	ConsumerTimeout time.Duration
	// Config is extra lines for rabbitmq.conf.
	Config string
}

// A Rabbit is a RabbitMQ node. It takes several seconds to start.
type Rabbit struct {
	*Process
	Addr string

	env []string // the command line that runs a program in the node's environment
}

// RabbitMQ starts a node for one test, which may stop, kill and restart it.
func RabbitMQ(t T, options RabbitOptions) *Rabbit {
	t.Helper()
	server, epmd := Need(t, rabbitBin+"rabbitmq-server"), Need(t, "epmd")
	dir, epmdAddr := tempDir(t), FreeAddr(t)
	r := &Rabbit{Addr: FreeAddr(t)}

	config := "listeners.tcp.1 = " + r.Addr + "\nlog.console = true\n" + options.Config + "\n"
	advanced := "[].\n"
	if options.ConsumerTimeout > 0 {
		config += fmt.Sprintf("consumer_timeout = %d\n", options.ConsumerTimeout.Milliseconds())
		// By default the timeout is checked once a minute.
		advanced = "[{rabbit, [{channel_tick_interval, 100}]}].\n"
	}
	file := func(name, content string) string {
		path := filepath.Join(dir, name)
		must(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	r.env = []string{
		"env", "-i", "PATH=" + os.Getenv("PATH"), "LANG=C.UTF-8", "HOME=" + dir,
		"RABBITMQ_CONFIG_FILE=" + file("rabbitmq.conf", config),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + file("advanced.config", advanced),
		"RABBITMQ_CONF_ENV_FILE=" + file("env.conf", ""),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + file("plugins", "[].\n"),
		"RABBITMQ_MNESIA_BASE=" + filepath.Join(dir, "data"),
		"RABBITMQ_LOG_BASE=" + filepath.Join(dir, "logs"),
		"RABBITMQ_PID_FILE=" + filepath.Join(dir, "pid"),
		"RABBITMQ_NODENAME=test@localhost",
		"RABBITMQ_DIST_PORT=" + portOf(FreeAddr(t)),
		// This makes the script exec the node, so that signals reach it.
		"RABBITMQ_ALLOW_INPUT=1",
		"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + portOf(epmdAddr),
		"ERL_CRASH_DUMP_SECONDS=0",
		"ERL_AFLAGS=-noinput -start_epmd false +sbwt none +sbwtdcpu none +sbwtdio none" +
			" -kernel inet_dist_use_interface {127,0,0,1}",
	}
	StartProcess(t, func() bool { return accepts(epmdAddr) }, epmd, "-address", "127.0.0.1", "-port", portOf(epmdAddr))
	r.Process = StartProcess(t, r.greets, slices.Concat(r.env, []string{server})...)
	return r
}

var sharedRabbit shared[*Rabbit]

// SharedRabbitMQ returns the test binary's common node, which no test may stop. Keep tests apart
// with UniqueTopic. The package's TestMain must call Main.
func SharedRabbitMQ(t T) *Rabbit {
	t.Helper()
	return sharedRabbit.get(t, func(t T) *Rabbit { return RabbitMQ(t, RabbitOptions{}) })
}

// UniqueTopic returns a name that is valid on every broker and that no other test has.
func UniqueTopic() string { return "t-" + strings.ToLower(rand.Text()[:12]) }

// URL returns the node's address with its default account.
func (r *Rabbit) URL() string { return "amqp://guest:guest@" + r.Addr + "/" }

// Ctl runs rabbitmqctl, which takes about a second, and returns its output.
func (r *Rabbit) Ctl(t T, args ...string) string {
	t.Helper()
	argv := slices.Concat(r.env, []string{rabbitBin + "rabbitmqctl", "--silent"}, args)
	return string(run(t, exec.Command(argv[0], argv[1:]...)))
}

// greets reports whether the node answers AMQP's opening header.
func (r *Rabbit) greets() bool {
	conn, err := net.Dial("tcp", r.Addr)
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	_, _ = io.WriteString(conn, "AMQP\x00\x00\x09\x01")
	_, err = conn.Read(make([]byte, 1))
	return err == nil
}
