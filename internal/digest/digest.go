// Package digest makes text of any length and case safe to use in a key.
package digest

import (
	"crypto/sha256"
	"encoding/hex"
)

// Of returns 32 hexadecimal digits for text. They are part of the stored formats.
func Of(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}
