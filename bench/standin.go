package main

import (
	"bufio"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/bloomd-io/bloomd/bench/internal/load"
	"github.com/bloomd-io/bloomd/internal/socket"
	"github.com/bloomd-io/bloomd/internal/testkit/harness"
)

// A standIn takes the place of a mirror on a machine of its own. It holds a lease, and receives and confirms every
// change, so the server has all of its work and writers wait for it. But it sets no bits: mirrors elsewhere
// do that at the same time, so writers wait for the work of one, which a real mirror beside it provides.
type standIn struct {
	server   *server
	client   *harness.Client
	token    string
	deadline atomic.Pointer[time.Time]
	ended    chan error
}

func (s *server) openStandIn() (*standIn, error) {
	client, err := s.nodes[0].Dial()
	if err != nil {
		return nil, err
	}
	reply, err := client.Call("BF.MIRROR", load.Key)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	fields := reply.Elements()
	m := &standIn{server: s, client: client, token: fields[0].Text(), ended: make(chan error, 1)}
	m.deadline.Store(new(time.Time))
	go func() { m.ended <- m.follow(fields[1].Int()) }()
	return m, poll(func() (bool, error) {
		select {
		case err := <-m.ended:
			return false, errors.Join(err, client.Close())
		default:
			return m.leased(), nil
		}
	})
}

func (m *standIn) leased() bool { return time.Now().Before(*m.deadline.Load()) }

func (m *standIn) follow(position int64) error {
	if err := m.client.SetDeadline(time.Time{}); err != nil {
		return err
	}
	conn := socket.Direct(m.client.Conn)
	replies := bufio.NewReaderSize(conn, 256<<10)
	var request []byte
	for {
		asked := time.Now()
		request = harness.AppendCommand(request[:0], "BF.MIRRORSYNC", load.Key, m.token, strconv.FormatInt(position, 10), "262144", "100", "LEASE")
		if _, err := conn.Write(request); err != nil {
			return err
		}
		var header [3]int // the array's length, the lease, and the length of the changes
		for i := range header {
			line, err := replies.ReadString('\n')
			if err != nil {
				return err
			}
			if header[i], err = strconv.Atoi(strings.TrimSpace(line[1:])); err != nil || header[i] < 0 {
				return fmt.Errorf("a mirror was answered %q", line)
			}
		}
		if _, err := replies.Discard(header[2] + len("\r\n")); err != nil {
			return err
		}
		if position += int64(header[2]); header[1] > 0 {
			m.deadline.Store(new(asked.Add(time.Duration(header[1]) * time.Millisecond)))
		}
	}
}

func (m *standIn) close() {
	m.client.Close()
	_ = m.server.call("BF.UNMIRROR", load.Key, m.token) // or its lease runs out
}
