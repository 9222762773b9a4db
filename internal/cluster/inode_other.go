//go:build !unix

package cluster

import "os"

// inodeOf has none to give, so a copy of a directory passes for the original.
func inodeOf(*os.File) string { return "0" }
