// Package formats checks that what each release stored can still be read.
//
// The fixtures in testdata were written by the release itself, on real servers.
// They are never edited or written again: a new format gets a new folder.
package formats
