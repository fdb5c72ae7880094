package amqp

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestLadderReachesAnyDelayInFewHops(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		left := time.Duration(rapid.Int64Range(1, int64(2*longestRung)).Draw(t, "delay"))
		used := map[time.Duration]int{}
		for left > 0 {
			ttl := rung(left)
			used[ttl]++
			left -= ttl
			if ms := ttl.Milliseconds(); ms&(ms-1) != 0 || ttl < shortestRung || ttl > longestRung {
				t.Fatalf("%v is not on the ladder", ttl)
			}
			if used[ttl] > 1 && ttl != longestRung {
				t.Fatalf("passed through %v twice", ttl)
			}
		}
		if -left >= shortestRung {
			t.Fatalf("overshot by %v", -left)
		}
	})
}
