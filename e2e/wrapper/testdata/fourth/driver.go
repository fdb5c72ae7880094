package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/runsingle/runsingle/lockdriver"
)

type entry = lockdriver.Entry

// A jsonFile is the path of a file that holds every entry.
type jsonFile string

// change gives edit the entry under name, zero if absent, and stores what it leaves.
func (path jsonFile) change(name string, edit func(e *entry, now int64) bool) (e entry, ok bool, err error) {
	f, err := os.OpenFile(string(path), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return e, false, err
	}
	defer f.Close()
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX); err != nil {
		return e, false, err
	}
	all, now := map[string]entry{}, time.Now().Unix()
	if err := json.NewDecoder(f).Decode(&all); err != nil && err != io.EOF {
		return e, false, err
	}
	e = all[name]
	ok = edit(&e, now)
	all[name], e.Now = e, now
	text, _ := json.Marshal(all)
	_, err = f.WriteAt(text, 0)
	return e, ok, err
}

func same(a, b entry) bool { return a.Start == b.Start && a.TTL == b.TTL && a.Value == b.Value }

func (path jsonFile) Load(_ context.Context, name string) (entry, bool, error) {
	return path.change(name, func(e *entry, _ int64) bool { return e.Name != "" })
}

func (path jsonFile) Insert(_ context.Context, name, value string, ttl int64) (entry, bool, error) {
	return path.change(name, func(e *entry, now int64) (free bool) {
		if free = e.Name == ""; free {
			*e = entry{Name: name, Value: value, Start: now, TTL: ttl}
		}
		return free
	})
}

func (path jsonFile) Replace(_ context.Context, old entry, value string, ttl int64) (entry, bool, error) {
	return path.change(old.Name, func(e *entry, _ int64) (unchanged bool) {
		if unchanged = same(*e, old); unchanged {
			e.Value, e.TTL = value, ttl
		}
		return unchanged
	})
}

func (path jsonFile) Delete(_ context.Context, old entry) (bool, error) {
	_, deleted, err := path.change(old.Name, func(e *entry, _ int64) (unchanged bool) {
		if unchanged = same(*e, old); unchanged {
			*e = entry{}
		}
		return unchanged
	})
	return deleted, err
}

func (jsonFile) List(context.Context, string) ([]entry, error) { return nil, errors.ErrUnsupported }
func (jsonFile) Close() error                                  { return nil }
