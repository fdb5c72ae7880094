package memcache

import (
	"fmt"
	"io"
	"net"
	"net/textproto"
	"strconv"
	"strings"
	"time"

	"github.com/runsingle/runsingle/lockdriver"
)

const maxItem = 1024

// A conn speaks memcached's meta commands. The usual client library has none
// of them, and so cannot read the server's clock or an item's age.
type conn struct {
	*textproto.Conn
	socket net.Conn
	opened time.Time
}

// A version is a CAS number, and when it was asked for.
type version struct {
	cas   uint64
	asked time.Time
}

// trusts reports whether v came from the server process that c talks to. A
// restarted server hands out the same numbers again, to other owners.
func (c *conn) trusts(v version) bool { return !c.opened.After(v.asked) }

type item struct {
	value     string
	remaining int64
	version   version
}

// A reply is a status line: a two-letter code, then letters with numbers.
type reply []string

func (r reply) flag(letter string) int64 {
	for _, field := range r[1:] {
		if number, ok := strings.CutPrefix(field, letter); ok {
			n, _ := strconv.ParseInt(number, 10, 64)
			return n
		}
	}
	return 0
}

func (c *conn) reply() (reply, error) {
	line, err := c.ReadLine()
	if err != nil {
		return nil, err
	}
	switch r := reply(strings.Split(line, " ")); r[0] {
	case "HD", "VA", "EN", "NS", "EX", "NF", "STAT", "END":
		return r, nil
	case "SERVER_ERROR":
		return nil, fmt.Errorf("%.80q", line)
	default:
		return nil, fmt.Errorf("%w: it answered %.80q; this needs memcached 1.6.10 or later, without SASL", lockdriver.ErrRefused, line)
	}
}

// get reads the server's time and an item, in one round trip.
func (c *conn) get(key string) (it item, now int64, found bool, err error) {
	it.version.asked = time.Now()
	if err = c.PrintfLine("stats\r\nmg %s v c t", key); err != nil {
		return it, 0, false, err
	}
	for {
		r, err := c.reply()
		switch {
		case err != nil, r[0] == "EN":
			return it, now, false, err
		case r[0] == "STAT" && len(r) == 3 && r[1] == "time":
			now, _ = strconv.ParseInt(r[2], 10, 64)
		case r[0] == "VA":
			size := r.flag("")
			if size < 0 || size > maxItem {
				return it, now, false, fmt.Errorf("%w: item %s is another program's; delete it", lockdriver.ErrRefused, key)
			}
			value := make([]byte, size+2)
			_, err = io.ReadFull(c.R, value)
			it.value, it.remaining, it.version.cas = string(value[:size]), r.flag("t"), uint64(r.flag("c"))
			return it, now, err == nil, err
		}
	}
}

func (c *conn) add(key, value string, lifetime int64) (version, bool, error) {
	v, added, err := c.write("ms %s %d T%d ME c\r\n%s", key, len(value), lifetime, value)
	if added && v.cas == 0 {
		_, _, _ = c.write("md %s", key)
		return v, false, fmt.Errorf("%w: compare-and-swap is off; start memcached without -C", lockdriver.ErrRefused)
	}
	return v, added, err
}

func (c *conn) swap(key, value string, lifetime int64, old version) (version, bool, error) {
	return c.write("ms %s %d T%d C%d c\r\n%s", key, len(value), lifetime, old.cas, value)
}

func (c *conn) delete(key string, old version) (bool, error) {
	_, deleted, err := c.write("md %s C%d", key, old.cas)
	return deleted, err
}

func (c *conn) write(format string, args ...any) (v version, done bool, err error) {
	v.asked = time.Now()
	if err = c.PrintfLine(format, args...); err != nil {
		return v, false, err
	}
	r, err := c.reply()
	if err != nil {
		return v, false, err
	}
	v.cas = uint64(r.flag("c"))
	return v, r[0] == "HD", nil
}
