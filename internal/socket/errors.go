package socket

import "errors"

// IsRefused reports whether a dial failed because nothing listens at the address.
func IsRefused(err error) bool { return errors.Is(err, errRefused) }

// IsReset reports whether a read or a write failed because the other side has dropped the connection.
func IsReset(err error) bool { return errors.Is(err, errReset) || errors.Is(err, errBroken) }
