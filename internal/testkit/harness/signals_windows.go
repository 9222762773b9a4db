package harness

import "syscall"

// Windows has neither signal: sending these reports that it is not supported.
const pauseSignal, resumeSignal = syscall.Signal(-1), syscall.Signal(-1)
