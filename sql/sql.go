// Package sql holds the schema of the MySQL store.
package sql

import _ "embed"

// Locks creates the table under its default name: RunSingle's four columns in
// their order, with 64-bit times and names that match exactly.
//
//go:embed locks.sql
var Locks string
