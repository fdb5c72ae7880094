// Runsingle runs a job once at a time, across hosts. See runsingle --help.
//
// These spare each cron tick the runtime's look at its cgroup and mappings.
//
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0
//go:debug decoratemappings=0
package main

import "github.com/runsingle/runsingle/cli"

func main() { cli.Main(nil) }
