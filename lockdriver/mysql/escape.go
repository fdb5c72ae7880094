package mysql

import (
	"context"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"strings"

	"github.com/runsingle/runsingle/lockdriver"
)

// An older table, in latin1 or utf8mb3, cannot hold every name. Such a name is
// stored in ASCII under a reserved prefix. The server decides which names
// those are, so all hosts agree.
const escapedPrefix = lockdriver.MarkPrefix + "name32:"

// onRow runs fn with the key under which name is stored.
func (d *Driver) onRow(ctx context.Context, name string, fn func(s session, key string) error) error {
	return d.run(ctx, func(s session) error {
		err := fn(s, name)
		switch code(err) {
		case errBadString, errCollationMix, errCannotConvert, errConversion:
			return fn(s, escape(name))
		}
		return err
	})
}

// escape uses base 32 because the table may ignore letter case. A name too long
// for that is hashed, and is listed by its key.
func escape(name string) string {
	key := escapedPrefix + base32.StdEncoding.EncodeToString([]byte(name))
	if len(key) > 255 {
		return fmt.Sprintf("%s-%x", escapedPrefix, sha256.Sum256([]byte(name)))
	}
	return key
}

func unescape(key string) string {
	if text, ok := strings.CutPrefix(key, escapedPrefix); ok {
		if name, err := base32.StdEncoding.DecodeString(text); err == nil {
			return string(name)
		}
	}
	return key
}
