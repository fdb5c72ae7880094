// Package file keeps locks in a folder on this host, one file per entry.
//
// On Linux the kernel tells whether a lock's holder is alive, so a crash or a
// reboot makes the lock stale at once, and no change of the clock can.
package file

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/runsingle/runsingle/internal/digest"
	"github.com/runsingle/runsingle/lockdriver"
)

// Driver is a [lockdriver.LockDriver] on a local folder.
type Driver struct {
	dir string

	mu   sync.Mutex
	held map[string]heldFile // by name; open for as long as the holder lives
}

type heldFile struct {
	handle
	value string
}

// New returns a driver on dir, which is created when first written to.
func New(dir string) *Driver {
	return &Driver{dir: filepath.Clean(dir), held: map[string]heldFile{}}
}

// Files are named by hash, since a name may hold slashes or be too long.
func (d *Driver) path(name string) string {
	suffix := lockSuffix
	if (lockdriver.Entry{Name: name}).IsMark() {
		suffix = markSuffix
	}
	return d.dir + "/" + digest.Of(name) + suffix
}

const (
	lockSuffix = ".lock"
	markSuffix = ".mark"
)

// Load implements [lockdriver.LockDriver]. It takes no lock on the file, so a
// frozen reader holds nobody up.
func (d *Driver) Load(_ context.Context, name string) (lockdriver.Entry, bool, error) {
	e, found, err := load(d.path(name))
	e.Now = time.Now().Unix()
	return e, found, d.explain(err)
}

// Insert implements [lockdriver.LockDriver]. A mark is on disk when it returns.
func (d *Driver) Insert(ctx context.Context, name, value string, ttl int64) (lockdriver.Entry, bool, error) {
	e := lockdriver.Entry{Name: name, Value: value, TTL: ttl}
	inserted, err := d.insert(ctx, &e)
	return e, inserted, d.explain(err)
}

func (d *Driver) insert(ctx context.Context, e *lockdriver.Entry) (bool, error) {
	path := d.path(e.Name)
	h, vacant, err := openVacant(ctx, path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(d.dir, 0o777); err == nil {
			h, vacant, err = openVacant(ctx, path)
		}
	}
	if !vacant {
		return false, err
	}
	e.Start = time.Now().Unix()
	e.Now = e.Start
	if e.IsMark() {
		defer h.close()
		if err = h.write(*e); err == nil {
			err = syncDir(d.dir)
		}
	} else if err = h.claim(); err == nil { // first, so that no reader sees a dead owner
		err = h.write(*e)
	}
	switch {
	case err != nil:
		_ = unix.Unlink(path) // ours, and incomplete
		if !e.IsMark() {
			h.close()
		}
	case !e.IsMark():
		h.unguard()
		d.hold(e.Name, heldFile{h, e.Value})
	}
	return err == nil, err
}

// Replace implements [lockdriver.LockDriver].
func (d *Driver) Replace(ctx context.Context, old lockdriver.Entry, value string, ttl int64) (lockdriver.Entry, bool, error) {
	e := old
	e.Value, e.TTL = value, ttl
	h, same, err := openUnchanged(ctx, d.path(old.Name), old)
	if same {
		defer h.close()
		err = h.write(e)
	}
	return e, same && err == nil, d.explain(err)
}

// Delete implements [lockdriver.LockDriver].
func (d *Driver) Delete(ctx context.Context, old lockdriver.Entry) (bool, error) {
	h, same, err := openUnchanged(ctx, d.path(old.Name), old)
	if same {
		defer h.close()
		err = h.unlink()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	// A holder that fails to delete its file lets go all the same, or the lock
	// would stay taken for as long as its process lives.
	if f, ok := d.held[old.Name]; ok && (err != nil && strings.HasPrefix(old.Value, f.value) || !f.linked()) {
		delete(d.held, old.Name)
		f.close()
	}
	return same && err == nil, d.explain(err)
}

// List implements [lockdriver.LockDriver].
func (d *Driver) List(ctx context.Context, prefix string) ([]lockdriver.Entry, error) {
	files, err := os.ReadDir(d.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var entries []lockdriver.Entry
	for _, f := range files {
		if suffix := filepath.Ext(f.Name()); len(f.Name()) != 32+len(suffix) || suffix != lockSuffix && suffix != markSuffix {
			continue // not ours
		}
		e, found, err := load(d.dir + "/" + f.Name())
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, d.explain(err)
		}
		if found && strings.HasPrefix(e.Name, prefix) {
			e.Now = time.Now().Unix()
			entries = append(entries, e)
		}
	}
	return entries, d.explain(err)
}

// Close implements [lockdriver.LockDriver]. Locks still held become stale.
func (d *Driver) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, f := range d.held {
		f.close()
	}
	clear(d.held)
	return nil
}

func (d *Driver) hold(name string, f heldFile) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if previous, ok := d.held[name]; ok {
		previous.close() // its file was removed, or this insert would have failed
	}
	d.held[name] = f
}

// explain adds the remedy to errors that only an operator can cure.
func (d *Driver) explain(err error) error {
	var remedy string
	switch {
	case errors.Is(err, fs.ErrPermission), errors.Is(err, unix.EROFS), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP), errors.Is(err, fs.ErrNotExist):
		remedy = "use a folder that this user can read and write"
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT), errors.Is(err, unix.EFBIG):
		remedy = "free some space for " + d.dir
	case errors.Is(err, errDamaged):
		remedy = "remove that file once its job is not running"
	default:
		return err
	}
	return fmt.Errorf("%w: %w; %s", lockdriver.ErrRefused, err, remedy)
}
