//go:build !unix

package main

// becomeOwner has nothing to do where new files take their permissions from their directory.
func becomeOwner(dir string) (string, error) { return dir, nil }
