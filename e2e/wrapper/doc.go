// Package wrapper tests the wrapper and the operator commands through the built binary.
package wrapper
