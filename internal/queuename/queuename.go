// Package queuename has the default names that a topic's locks and failures get.
package queuename

import (
	"strings"

	"github.com/runsingle/runsingle/internal/digest"
)

// LockPrefix, followed by a hash of the body, names a message's lock.
func LockPrefix(group string) string {
	if len(group) > 200 {
		group = digest.Of(group)
	}
	return "queue:" + group + ":"
}

// Failed names the topic that keeps failures, which is never an ephemeral one.
func Failed(topic string) string { return strings.TrimSuffix(topic, "#ephemeral") + ".failed" }
