// Package fault holds the tests that break things around the real runsingle binary, on real
// stores, and check that two jobs under one name never run at once. They run on Linux.
//
// Every process of a job appends its run's number to a shared file, a hundred times a second.
// The kernel orders the appends, so an overlap shows, without any clock, as one run's number
// between two of another's.
package fault
