package commands

import (
	"errors"
	"time"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/keyspace"
	"github.com/bloomd-io/bloomd/internal/lease"
	"github.com/bloomd-io/bloomd/internal/resp"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/session"
)

const (
	// maxMirrorReply is the most bytes that a mirror gets at once.
	maxMirrorReply = 4 << 20
	// maxMirrorWait leaves half of a lease.
	maxMirrorWait = 225 * time.Millisecond
	// layerState is the most that a layer takes in a description.
	layerState = 80

	errMirrorNumber = resp.Error("ERR value is not an integer or out of range")
	errMirrorPart   = resp.Error("ERR the offset must be a multiple of 8, and the size at most 4194304")
	errMirrorSyntax = resp.Error("ERR syntax error")
)

// mirrorFamily has neither write nor readOnly on its rows, so that no rule for @read or @write grants them and no script calls them.
func mirrorFamily() session.Family {
	rows := []*session.Command{
		{Name: "bf.mirror", Syntax: "key", Arity: 2, Flags: measured, Access: route.Write, Run: openMirror, Cost: costOpenMirror, Summary: "Begins a mirror of a filter."},
		{Name: "bf.mirrorread", Syntax: "key token layer offset size", Arity: 6, Flags: secret, Access: route.LeaderRead, Run: readMirror, Cost: costReadMirror, Summary: "Returns a part of a layer to a mirror."},
		{Name: "bf.mirrorsync", Syntax: "key token position size milliseconds [LEASE]", Arity: -6, Flags: secret, Access: route.LeaderRead, Run: syncMirror, Cost: costSyncMirror, Summary: "Confirms a mirror's changes, and returns the next ones and a lease."},
		{Name: "bf.unmirror", Syntax: "key token", Arity: 3, Flags: secret, Access: route.LeaderRead, Run: closeMirror, Summary: "Ends a mirror, so that no writer waits for it."},
	}
	for _, c := range rows {
		c.Flags, c.Keys, c.Needs = c.Flags|noMulti, keysAt(1, 1), []acl.Access{acl.ReadAccess}
	}
	return session.Family{Group: "bf", Category: acl.Mirror, Commands: rows}
}

// BF.MIRROR key
func openMirror(s *session.Session, args [][]byte) error {
	m, err := s.Keys.OpenMirror(args[1], s.MirrorClient())
	if errors.Is(err, keyspace.ErrNotFound) || errors.Is(err, keyspace.ErrLoading) {
		s.Reply.NullArray() // a mirror keeps asking, and errors would raise alerts
		return nil
	} else if err != nil {
		return err
	}
	s.Reply.Array(3)
	s.Reply.String(m.Token)
	s.Reply.Int(int64(m.Position))
	s.Reply.Bulk(m.Description)
	return nil
}

// mirrorNumbers parses the three numbers after the token.
func mirrorNumbers(args [][]byte) (numbers [3]uint64, err error) {
	for i := range numbers {
		n, ok := resp.ParseInt(args[3+i])
		if !ok || n < 0 {
			return numbers, errMirrorNumber
		}
		numbers[i] = uint64(n)
	}
	return numbers, nil
}

// BF.MIRRORREAD key token layer offset size
func readMirror(s *session.Session, args [][]byte) error {
	n, err := mirrorNumbers(args)
	layer, offset, size := n[0], n[1], n[2]
	if err != nil {
		return err
	} else if size > maxMirrorReply || offset%8 != 0 {
		return errMirrorPart
	}
	if bits, ok := s.Keys.ReadMirror(args[1], string(args[2]), layer, offset, int(size)); ok {
		s.Reply.Bulk(bits)
	} else {
		s.Reply.Null()
	}
	return nil
}

// BF.MIRRORSYNC key token position size milliseconds [LEASE]
func syncMirror(s *session.Session, args [][]byte) error {
	n, err := mirrorNumbers(args)
	if err != nil {
		return err
	} else if len(args) > 7 || len(args) == 7 && !resp.Is(args[6], "lease") {
		return errMirrorSyntax
	}
	request := lease.Request{Token: string(args[2]), Position: n[0], Limit: int(min(n[1], maxMirrorReply)), Lease: len(args) == 7}
	if poll := s.Keys.SyncMirror(args[1], request); poll != nil {
		s.ReplyChanges(poll, time.Duration(min(n[2], uint64(maxMirrorWait.Milliseconds())))*time.Millisecond)
	} else {
		s.Reply.NullArray()
	}
	return nil
}

// BF.UNMIRROR key token
func closeMirror(s *session.Session, args [][]byte) error {
	s.Reply.Flag(s.Keys.CloseMirror(args[1], string(args[2])))
	return nil
}

func costOpenMirror(s *session.Session, args [][]byte, cost session.Cost) session.Cost {
	description, _ := s.Keys.Describe(args[1])
	cost.Record = session.UsualRecord + int64(len(args[1]))
	return withText(cost, int64(len(description.Layers))*layerState)
}

func costReadMirror(_ *session.Session, args [][]byte, cost session.Cost) session.Cost {
	n, _ := mirrorNumbers(args)
	size := int64(min(n[2], maxMirrorReply))
	cost.Add(session.Cost{Reply: size, Scratch: size})
	return cost
}

func costSyncMirror(_ *session.Session, args [][]byte, cost session.Cost) session.Cost {
	n, _ := mirrorNumbers(args)
	cost.Reply += int64(min(n[1], maxMirrorReply))
	return cost
}
