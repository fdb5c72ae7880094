// Runsingle runs a job once at a time, across hosts. See runsingle --help.
package main

import "github.com/runsingle/runsingle/cli"

func main() { cli.Main(nil) }
