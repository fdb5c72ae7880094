package main

import (
	"strings"

	"github.com/runsingle/runsingle/cli"
	"github.com/runsingle/runsingle/lockdriver"
)

func main() {
	cli.Main(map[string]cli.Opener{"json": func(url string) (lockdriver.LockDriver, error) {
		return jsonFile(strings.TrimPrefix(url, "json://")), nil
	}})
}
