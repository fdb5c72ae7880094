package testserver

import "slices"

// A MemcachedServer is a private memcached. It forgets everything when it stops.
type MemcachedServer struct {
	*Process
	Addr string // host:port
}

// Memcached starts a server, adding args to its command line.
func Memcached(t T, args ...string) *MemcachedServer {
	t.Helper()
	addr := FreeAddr(t)
	argv := []string{Need(t, "memcached"), "--listen=127.0.0.1", "--port=" + portOf(addr), "--udp-port=0", "--threads=1"}
	ready := func() bool { return accepts(addr) }
	return &MemcachedServer{Process: StartProcess(t, ready, slices.Concat(argv, stayRoot(), args)...), Addr: addr}
}

// URL names the server as a store.
func (s *MemcachedServer) URL() string { return "memcache://" + s.Addr }
