//go:build linux

package fault

import (
	"testing"

	"github.com/runsingle/runsingle/internal/testserver"
	"github.com/runsingle/runsingle/lockdriver"
)

func TestCutOffHolderHasNoJobLeftAtTakeover(t *testing.T) {
	t.Parallel()
	for name, cutOff := range map[string]func(*testserver.Proxy){
		"silence":      (*testserver.Proxy).Silence,
		"lost replies": (*testserver.Proxy).LoseReplies,
	} {
		t.Run(name, func(t *testing.T) {
			onEachServer(t, func(t *testing.T, k task) {
				remote, network := k.viaProxy()
				// The lease must cut the grace short.
				holder := remote.hold(scatteredTree, "--lease=5", "--grace=300")
				cutOff(network)
				k.queueRival().expectExit(0)
				holder.expectJobGone()
				holder.expectExit(exitLost)
				holder.expectOutput(`lost.*"backup"`)
			})
		})
	}
}

func TestHolderThatFindsAnotherOwnerStopsAndLeavesTheEntry(t *testing.T) {
	onEachStore(t, func(t *testing.T, k task) {
		holder := k.hold(scatteredTree, "--lease=6", "--grace=300")
		k.rewriteHolder("usurper")
		holder.expectExit(exitLost)
		holder.expectJobGone()
		holder.expectOutput("usurper")
		if e, _, err := k.openStore().Load(t.Context(), k.name); e.Value != "usurper" || e.TTL != 3600 {
			t.Errorf("the new owner's entry is now %+v (%v)", e, err)
		}
	})
}

func TestRevokedHolderStopsBeforeTheLockIsFree(t *testing.T) {
	onEachStore(t, func(t *testing.T, k task) {
		holder := k.hold(scatteredTree, "--lease=6", "--grace=1")
		rival := k.queueRival()
		_, err := lockdriver.Revoke(t.Context(), k.openStore(), k.name, false)
		must(t, err)
		holder.expectJobGone()
		holder.expectExit(exitLost)
		rival.expectExit(0)
	})
}

func TestRestartedMemcached(t *testing.T) {
	t.Parallel()
	setUp := func(t *testing.T) (*testserver.MemcachedServer, task) {
		t.Parallel()
		server := testserver.Memcached(t)
		return server, newUncheckedTask(t, server.URL(), "backup")
	}
	t.Run("the holder takes its entry again", func(t *testing.T) {
		server, k := setUp(t)
		holder := k.hold(oneProcess)
		server.Restart()
		holder.awaitOutput("taken again")
		holder.expectUndisturbed(k)
	})
	// This overlap is a documented limit.
	t.Run("the holder stops if a rival was quicker", func(t *testing.T) {
		server, k := setUp(t)
		remote, network := k.viaProxy()
		holder := remote.hold(groupTree)
		network.Silence()
		server.Restart()
		rival := k.hold(oneProcess)
		network.Heal()
		holder.expectExit(exitLost)
		holder.expectJobGone()
		rival.expectUndisturbed(k)
	})
}
