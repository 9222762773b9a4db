package lines

import (
	"bytes"
	"errors"
	"io"
	"time"
)

const (
	// lookAheadSize is how much text is judged before any of it is emitted.
	lookAheadSize = 1 << 20
	// lookAheadTime is how long the first line of live input waits for more.
	lookAheadTime = 100 * time.Millisecond
)

// lookAhead reads the start of in, and returns a reader of the rest, which is nil if there is no more.
func lookAhead(in io.Reader, live bool) (start []byte, rest io.Reader, err error) {
	var deadline <-chan time.Time
	for start = make([]byte, 0, lookAheadSize); len(start) < lookAheadSize; {
		read := startRead(in, start[len(start):lookAheadSize])
		select {
		case <-deadline:
			return start[:len(start):len(start)], read, nil
		case <-read.done:
		}
		start = start[:len(start)+len(read.data)]
		if errors.Is(read.err, io.EOF) {
			return start, nil, nil
		} else if read.err != nil {
			return nil, nil, read.err
		}
		if live && deadline == nil && bytes.ContainsAny(read.data, "\n\r\x00") {
			deadline = time.After(lookAheadTime)
		}
	}
	return start, in, nil
}

// A startedRead is a read under way. As a reader it yields that read's result, and then goes on with the input.
type startedRead struct {
	in   io.Reader
	done chan struct{}
	data []byte
	err  error
}

func startRead(in io.Reader, buffer []byte) *startedRead {
	r := &startedRead{in: in, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		n, err := in.Read(buffer)
		r.data, r.err = buffer[:n], err
	}()
	return r
}

func (r *startedRead) Read(buffer []byte) (int, error) {
	<-r.done
	if len(r.data) > 0 {
		n := copy(buffer, r.data)
		r.data = r.data[n:]
		return n, nil
	} else if r.err != nil {
		return 0, r.err
	}
	return r.in.Read(buffer)
}
