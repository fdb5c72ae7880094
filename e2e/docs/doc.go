// Package docs runs the commands, and loads the samples, of the README and the manual.
package docs
