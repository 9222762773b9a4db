//go:build !linux

package layer

func forbidHugePages([]byte)     {}
func allowHugePages([]byte) bool { return false }
func collapse([]byte) bool       { return false }
