package harness

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Group is the nodes of a replicated group, with a network between them that a test can break.
type Group struct {
	Nodes []*Node
	t     testing.TB
	flags []string
	net   *network
}

// Node is a Server in a Group.
type Node struct {
	*Server
	RaftAddr string // the proxy in front of its peer port
	RaftBind string // the peer port itself
}

// StartGroup starts that many nodes with flags, and waits until all of them serve.
func StartGroup(t testing.TB, size int, flags ...string) *Group {
	t.Helper()
	g := NewGroup(t, size, flags...)
	g.Start()
	return g
}

// NewGroup is StartGroup without the start.
func NewGroup(t testing.TB, size int, flags ...string) *Group {
	t.Helper()
	return newGroup(t, newNetwork(t), size, flags)
}

func newGroup(t testing.TB, net *network, size int, flags []string) *Group {
	t.Helper()
	g := &Group{t: t, flags: flags, net: net}
	for range size {
		g.grow()
	}
	for _, node := range g.Nodes {
		node.Flags = append(node.Flags, "--peers", g.peers())
	}
	return g
}

// NewNode adds a node that has not been started, with all nodes so far as its peers.
func (g *Group) NewNode() *Node {
	g.t.Helper()
	node := g.grow()
	node.Flags = append(node.Flags, "--peers", g.peers())
	return node
}

// Remove takes a node out of Nodes, and gives the others the peers that remain, from their next start.
func (g *Group) Remove(node *Node) {
	g.Nodes = g.Without(node)
	for _, other := range g.Nodes {
		other.Flags[slices.Index(other.Flags, "--peers")+1] = g.peers()
	}
}

func (g *Group) grow() *Node {
	g.t.Helper()
	node := &Node{RaftAddr: Loopback(Port(g.t)), RaftBind: Loopback(Port(g.t))}
	node.Server = New(g.t, slices.Concat(g.flags, []string{"--raft-addr", node.RaftAddr, "--raft-bind", node.RaftBind})...)
	check(g.t, g.net.proxy(node.RaftAddr, node.RaftBind))
	g.Nodes = append(g.Nodes, node)
	return node
}

func (g *Group) peers() string {
	var peers []string
	for _, node := range g.Nodes {
		peers = append(peers, node.RaftAddr)
	}
	return strings.Join(peers, ",")
}

// Start starts the nodes that are not running, and waits until all serve.
func (g *Group) Start() {
	g.t.Helper()
	for _, node := range g.Nodes {
		if !node.Running() {
			node.Launch()
		}
	}
	for _, node := range g.Nodes {
		node.WaitReady()
	}
	g.Settle(g.Nodes...)
}

// Settle waits until the nodes vote, one of them leads, and the others are in step with it. It returns the leader.
func (g *Group) Settle(nodes ...*Node) (leader *Node) {
	g.t.Helper()
	Eventually(g.t, func() (err error) {
		leader, err = settled(nodes)
		return err
	})
	return leader
}

// Settled is Leader without the wait.
func (g *Group) Settled() (leader *Node, err error) { return settled(g.Nodes) }

// Leader is Settle for all nodes.
func (g *Group) Leader() *Node { g.t.Helper(); return g.Settle(g.Nodes...) }

// Without returns all nodes but some.
func (g *Group) Without(some ...*Node) []*Node {
	return slices.DeleteFunc(slices.Clone(g.Nodes), func(node *Node) bool { return slices.Contains(some, node) })
}

func settled(nodes []*Node) (leader *Node, err error) {
	terms := map[string]bool{}
	for _, node := range nodes {
		info, err := node.Info()
		if err != nil {
			return nil, err
		}
		terms[info["raft_term"]] = true
		if followers, _ := strconv.Atoi(info["connected_slaves"]); info["role"] == "master" && followers >= len(nodes)-1 {
			leader = node
		} else if info["master_link_status"] != "up" || info["raft_voter"] != "1" {
			return nil, fmt.Errorf("the node on port %d is not in step with a leader", node.Port)
		}
	}
	if leader == nil || len(terms) > 1 {
		return nil, errors.New("the nodes agree on no leader among them")
	}
	return leader, nil
}

// Info returns the fields of INFO ALL, over a connection of its own.
func (n *Node) Info() (map[string]string, error) {
	client, err := n.logIn()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.Info()
}

// Call runs a command over a connection of its own.
func (n *Node) Call(args ...string) (Reply, error) {
	client, err := n.logIn()
	if err != nil {
		return "", err
	}
	defer client.Close()
	return client.Call(args...)
}

// logIn gives the password in Flags, if there is one.
func (n *Node) logIn() (*Client, error) {
	client, err := n.Dial()
	if err != nil {
		return nil, err
	}
	if i := slices.Index(n.Flags, "--requirepass"); i >= 0 {
		if _, err := client.Call("AUTH", n.Flags[i+1]); err != nil {
			return nil, errors.Join(err, client.Close())
		}
	}
	return client, nil
}

// Block holds back all that one node sends to another, until Heal.
func (g *Group) Block(from, to *Node) { g.net.block(route{from.RaftAddr, to.RaftAddr}) }

// Isolate cuts some nodes off from the others, until Heal. Clients still reach every node.
func (g *Group) Isolate(some ...*Node) {
	for _, inside := range some {
		for _, outside := range g.Without(some...) {
			g.Block(inside, outside)
			g.Block(outside, inside)
		}
	}
}

// Heal ends all partitions. What was held back arrives late, as it does over TCP.
func (g *Group) Heal() { g.net.heal() }

// Throttle puts a node behind a link of some speed, which all that the others send to it shares.
func (g *Group) Throttle(node *Node, bitsPerSecond int) {
	g.net.throttle(node.RaftAddr, bitsPerSecond/8)
}
