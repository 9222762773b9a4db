package commands

import (
	"fmt"
	"strconv"
	"time"

	"github.com/bloomd-io/bloomd/internal/route"
)

func (r *report) replication() {
	status := r.engine.GroupStatus()
	leader, known := status.Leader()
	members, voters := len(status.Members), status.Voters()
	if status.Self.Leader {
		r.leading(followers(status))
	} else {
		host, port := endpoint(leader.ClientAddr)
		link := "down"
		if status.Serving {
			link = "up"
		}
		r.field("role", "slave")
		r.field("master_host", host)
		r.field("master_port", port)
		r.field("master_link_status", link)
		if known && !leader.Heard.IsZero() {
			r.field("master_last_io_seconds_ago", int64(time.Since(leader.Heard)/time.Second))
		}
		r.flag("master_sync_in_progress", known && !status.Serving)
		r.field("slave_repl_offset", status.Self.Index)
		r.field("slave_read_only", 0) // it passes writes on
		r.field("connected_slaves", 0)
	}
	if r.engine.Options.Group != nil {
		r.field("master_replid", status.Group)
		r.field("master_repl_offset", max(leader.Index, status.Self.Index))
		r.field("raft_term", status.Term)
		r.field("raft_members", members)
		r.field("raft_voters", voters)
		r.flag("raft_voter", status.Self.Voter)
	}
}

func (r *report) leading(followers []route.Member) {
	r.field("role", "master")
	r.field("connected_slaves", len(followers))
	for i, m := range followers {
		host, port := endpoint(m.ClientAddr)
		state := "online"
		if m.Loading || !m.Voter {
			state = "send_bulk"
		}
		r.field("slave"+strconv.Itoa(i), fmt.Sprintf("ip=%s,port=%d,state=%s,offset=%d,lag=%d", host, port, state, m.Index, time.Since(m.Heard)/time.Second))
	}
}

func (r *report) cluster() { r.flag("cluster_enabled", r.engine.Options.Group != nil) }
