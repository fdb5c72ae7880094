// Package daemon holds the tests of runsingle consume and publish: the real binary against real
// brokers and stores. They run on Linux.
//
// Workers and hooks append lines to one file, so the kernel orders what they report and no test
// needs a clock to see an overlap. The soak is short by default; in full it is
//
//	go test ./e2e/daemon -run Soak -v -soak.messages=10000 -timeout=30m
package daemon
