package commands

import (
	"time"

	"github.com/bloomd-io/bloomd/internal/acl"
	"github.com/bloomd-io/bloomd/internal/route"
	"github.com/bloomd-io/bloomd/internal/session"
)

// Table declares every command. Dispatch, arity errors, COMMAND, HELP and the
// check of docs/commands.md all read it.
var Table = session.NewTable(families())

// The flags, short enough for a row.
const (
	write, readOnly, denyOOM, admin  = session.Write, session.ReadOnly, session.DenyOOM, session.Admin
	fast, noAuth, noMulti, immediate = session.Fast, session.NoAuth, session.NoMulti, session.Immediate
	opens, commits, watches, selects = session.Opens, session.Commits, session.Watches, session.Selects
	secret                           = session.Secret
	caches, waits                    = session.Caches, session.Waits
	itemized, measured               = session.Itemized, session.Measured
	scriptable                       = session.Scriptable
)

// keysAt returns the positions of a command's keys.
func keysAt(first, last int) session.KeyRange { return session.KeyRange{First: first, Last: last} }

// help returns the HELP subcommand of a command.
func help(parent string) *session.Command {
	return &session.Command{Name: parent + "|help", Arity: 2, Run: listSubcommands, Summary: "Lists the subcommands."}
}

func families() []session.Family {
	oneKey, twoKeys, allKeys := keysAt(1, 1), keysAt(1, 2), keysAt(1, -1)
	const condition = " [NX|XX|GT|LT]"

	return []session.Family{{Group: "bf", Category: acl.Bloom, Commands: []*session.Command{
		{Name: "bf.reserve", Syntax: "key error_rate capacity [EXPANSION expansion] [NONSCALING] [WINDOW seconds]", Arity: -4, Flags: write | denyOOM, Keys: oneKey, Run: reserve, Summary: "Creates an empty filter."},
		{Name: "bf.add", Syntax: "key item", Arity: 3, Flags: write | denyOOM | fast | itemized, Keys: oneKey, RunMany: addMany, Summary: "Adds an item, and says whether it was new."},
		{Name: "bf.madd", Syntax: "key item [item ...]", Arity: -3, Flags: write | denyOOM | itemized, Keys: oneKey, RunMany: addMany, Summary: "Adds items, and says of each whether it was new."},
		{Name: "bf.insert", Syntax: "key [CAPACITY capacity] [ERROR error_rate] [EXPANSION expansion] [NOCREATE] [NONSCALING] [WINDOW seconds] ITEMS item [item ...]", Arity: -4, Flags: write | denyOOM | itemized, Keys: oneKey, Run: insert, Summary: "Adds items, with the parameters for a filter that is missing."},
		{Name: "bf.exists", Syntax: "key item", Arity: 3, Flags: readOnly | fast | itemized, Keys: oneKey, RunMany: containsMany, Summary: "Says whether an item may have been added."},
		{Name: "bf.mexists", Syntax: "key item [item ...]", Arity: -3, Flags: readOnly | itemized, Keys: oneKey, RunMany: containsMany, Summary: "Says of each item whether it may have been added."},
		{Name: "bf.card", Syntax: "key", Arity: 2, Flags: readOnly | fast, Keys: oneKey, Run: card, Summary: "Returns how many adds were new."},
		{Name: "bf.info", Syntax: "key [CAPACITY|SIZE|FILTERS|ITEMS|EXPANSION|ERROR]", Arity: -2, Flags: readOnly | fast, Keys: oneKey, Run: filterInfo, Summary: "Describes a filter."},
		{Name: "bf.stats", Syntax: "key", Arity: 2, Flags: readOnly, Keys: oneKey, Run: filterStats, Summary: "Measures a filter's fill and present error rate."},
		{Name: "bf.debug", Syntax: "key", Arity: 2, Flags: readOnly | measured, Keys: oneKey, Run: filterDebug, Cost: costDebug, Summary: "Describes a filter's layers."},
		{Name: "bf.merge", Syntax: "destination source [source ...]", Arity: -3, Flags: write | denyOOM, Keys: allKeys, Needs: mergeAccess, Run: merge, Summary: "Adds to a filter all that others hold."},
		{Name: "bf.forcemerge", Syntax: "destination source [source ...]", Arity: -3, Flags: write | denyOOM, Keys: allKeys, Needs: mergeAccess, Run: forceMerge, Summary: "Merges as BF.MERGE does, even if that breaks the error rate."},
		{Name: "bf.clear", Syntax: "key", Arity: 2, Flags: write, Keys: oneKey, Run: clearFilter, Summary: "Empties a filter, and keeps its parameters and expiry."},
		{Name: "bf.scandump", Syntax: "key iterator", Arity: 3, Flags: readOnly | measured, Access: route.LeaderRead, Keys: oneKey, Run: scanDump, Cost: costScanDump, Summary: "Returns the next chunk of a filter's dump."},
		{Name: "bf.loadchunk", Syntax: "key iterator data", Arity: 4, Flags: write | denyOOM, Keys: oneKey, Run: loadChunk, Cost: costLoadChunk, Summary: "Loads a chunk of a dump, bloomd's or RedisBloom's."},
	}}, mirrorFamily(), {Group: "generic", Category: acl.Keyspace, Commands: []*session.Command{
		{Name: "del", Syntax: "key [key ...]", Arity: -2, Flags: write, Keys: allKeys, Run: del, Summary: "Deletes filters."},
		{Name: "unlink", Syntax: "key [key ...]", Arity: -2, Flags: write | fast, Keys: allKeys, Run: del, Summary: "Deletes filters, as DEL does."},
		{Name: "exists", Syntax: "key [key ...]", Arity: -2, Flags: readOnly | fast, Keys: allKeys, Needs: anyAccess, Run: exists, Summary: "Counts the keys that exist."},
		{Name: "touch", Syntax: "key [key ...]", Arity: -2, Flags: readOnly | fast, Keys: allKeys, Needs: anyAccess, Run: exists, Summary: "Counts the keys that exist, as EXISTS does."},
		{Name: "type", Syntax: "key", Arity: 2, Flags: readOnly | fast, Keys: oneKey, Needs: anyAccess, Run: keyType, Summary: "Returns MBbloom-- for a filter, or none."},
		{Name: "get", Syntax: "key", Arity: 2, Flags: readOnly | fast, Keys: oneKey, Categories: acl.String, Run: get, Summary: "Returns nil for a missing key, and WRONGTYPE for a filter."},
		{Name: "rename", Syntax: "key newkey", Arity: 3, Flags: write, Keys: twoKeys, Needs: moveAccess, Run: rename, Summary: "Renames a filter, replacing any other of that name."},
		{Name: "renamenx", Syntax: "key newkey", Arity: 3, Flags: write | fast, Keys: twoKeys, Needs: moveAccess, Run: renameNX, Summary: "Renames a filter if the name is free."},
		{Name: "copy", Syntax: "source destination [DB index] [REPLACE]", Arity: -3, Flags: write | denyOOM | measured, Keys: twoKeys, Needs: []acl.Access{acl.ReadAccess, acl.WriteAccess}, Run: copyFilter, Cost: costCopy, Summary: "Copies a filter, with its window and expiry."},
		{Name: "dump", Syntax: "key", Arity: 2, Flags: readOnly | measured, Keys: oneKey, Run: dumpFilter, Cost: costDump, Summary: "Returns a whole filter as one value, for RESTORE."},
		{Name: "restore", Syntax: "key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]", Arity: -4, Flags: write | denyOOM, Keys: oneKey, Categories: acl.Keyspace | acl.Dangerous, Run: restore, Cost: costRestore, Summary: "Creates a filter from what DUMP returned, here or in RedisBloom."},
		{Name: "scan", Syntax: "cursor [MATCH pattern] [COUNT count] [TYPE type]", Arity: -2, Flags: readOnly | measured, Run: scan, Cost: costScan, Summary: "Lists keys, a few at a time."},
		{Name: "keys", Syntax: "pattern", Arity: 2, Flags: readOnly | measured, Categories: acl.Keyspace | acl.Dangerous, Run: listKeys, Cost: costKeys, Summary: "Lists all keys that match a pattern."},
		{Name: "expire", Syntax: "key seconds" + condition, Arity: -3, Flags: write | fast, Keys: oneKey, Run: expire(time.Second, fromNow), Summary: "Sets a key's time to live."},
		{Name: "pexpire", Syntax: "key milliseconds" + condition, Arity: -3, Flags: write | fast, Keys: oneKey, Run: expire(time.Millisecond, fromNow), Summary: "Sets a key's time to live."},
		{Name: "expireat", Syntax: "key unix-time-seconds" + condition, Arity: -3, Flags: write | fast, Keys: oneKey, Run: expire(time.Second, fromEpoch), Summary: "Sets when a key expires."},
		{Name: "pexpireat", Syntax: "key unix-time-milliseconds" + condition, Arity: -3, Flags: write | fast, Keys: oneKey, Run: expire(time.Millisecond, fromEpoch), Summary: "Sets when a key expires."},
		{Name: "persist", Syntax: "key", Arity: 2, Flags: write | fast, Keys: oneKey, Run: persist, Summary: "Removes a key's expiry."},
		{Name: "ttl", Syntax: "key", Arity: 2, Flags: readOnly | fast, Keys: oneKey, Run: expiry(time.Second, fromNow), Summary: "Returns a key's time to live in seconds."},
		{Name: "pttl", Syntax: "key", Arity: 2, Flags: readOnly | fast, Keys: oneKey, Run: expiry(time.Millisecond, fromNow), Summary: "Returns a key's time to live in milliseconds."},
		{Name: "expiretime", Syntax: "key", Arity: 2, Flags: readOnly | fast, Keys: oneKey, Run: expiry(time.Second, fromEpoch), Summary: "Returns when a key expires, in Unix seconds."},
		{Name: "pexpiretime", Syntax: "key", Arity: 2, Flags: readOnly | fast, Keys: oneKey, Run: expiry(time.Millisecond, fromEpoch), Summary: "Returns when a key expires, in Unix milliseconds."},
		{Name: "wait", Syntax: "numreplicas timeout", Arity: 3, Flags: waits, Categories: acl.Connection | acl.Blocking, Run: wait, Summary: "Returns how many other nodes have all acknowledged writes."},
	}}, {Group: "transactions", Category: acl.Transaction, Commands: []*session.Command{
		{Name: "multi", Arity: 1, Flags: fast | immediate | opens, Run: multi, Summary: "Starts queueing commands."},
		{Name: "exec", Arity: 1, Flags: immediate | commits, Run: execute, AccessOf: execAccess, Summary: "Runs the queued commands as one step."},
		{Name: "discard", Arity: 1, Flags: fast | immediate, Run: discard, Summary: "Drops the queued commands."},
		{Name: "watch", Syntax: "key [key ...]", Arity: -2, Flags: fast | immediate | watches, AccessOf: watchAccess, Keys: allKeys, Needs: anyAccess, Run: watchKeys, Summary: "Makes EXEC do nothing if a key changes first."},
		{Name: "unwatch", Arity: 1, Flags: fast, Run: unwatch, Summary: "Forgets the watched keys."},
	}}, {Group: "connection", Category: acl.Connection, Commands: []*session.Command{
		{Name: "hello", Syntax: "[protover [AUTH username password] [SETNAME name]]", Arity: -1, Flags: fast | noAuth | noMulti | secret, Run: hello, Summary: "Chooses RESP2 or RESP3, and describes the server."},
		{Name: "auth", Syntax: "[username] password", Arity: -2, Flags: fast | noAuth | secret, Run: auth, Summary: "Logs in, as the default user if none is named."},
		{Name: "ping", Syntax: "[message]", Arity: -1, Flags: fast | scriptable, Run: ping, Cost: costEcho, Summary: "Returns PONG, or the message."},
		{Name: "echo", Syntax: "message", Arity: 2, Flags: fast | scriptable, Run: echo, Cost: costEcho, Summary: "Returns the message."},
		{Name: "select", Syntax: "index", Arity: 2, Flags: fast | scriptable | selects, Run: selectDB, FollowUp: followSelect, Summary: "Switches to one of 16 databases."},
		{Name: "reset", Arity: 1, Flags: fast | noAuth | immediate | selects, Run: reset, Summary: "Makes the connection as it was when new."},
		{Name: "quit", Arity: -1, Flags: fast | noAuth | immediate, Run: quit, Summary: "Closes the connection."},
		{Name: "client", Arity: -2, Summary: "Manages connections.", Subcommands: []*session.Command{
			{Name: "client|id", Arity: 2, Run: clientID, Summary: "Returns the connection's number."},
			{Name: "client|getname", Arity: 2, Run: clientGetName, Cost: costOwnState, Summary: "Returns the connection's name."},
			{Name: "client|setname", Syntax: "name", Arity: 3, Run: clientSetName, Summary: "Names the connection."},
			{Name: "client|setinfo", Syntax: "LIB-NAME|LIB-VER value", Arity: 4, Run: clientSetInfo, Summary: "Records the client library's name or version."},
			{Name: "client|info", Arity: 2, Run: clientInfo, Cost: costClientInfo, Summary: "Describes the connection."},
			{Name: "client|list", Syntax: "[TYPE type] [ID id [id ...]]", Arity: -2, Flags: admin, Run: clientList, Cost: costClientList, Summary: "Describes connections."},
			{Name: "client|kill", Syntax: "[ip:port] [ID id] [ADDR ip:port] [LADDR ip:port] [TYPE type] [USER username] [MAXAGE seconds] [SKIPME yes-or-no]", Arity: -3, Flags: admin, Run: clientKill, Summary: "Closes connections."},
			{Name: "client|tracking", Syntax: "ON|OFF [PREFIX prefix [PREFIX prefix ...]] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]", Arity: -3, Run: clientTracking, Summary: "Starts or stops invalidation messages."},
			{Name: "client|caching", Syntax: "YES|NO", Arity: 3, Flags: caches, Run: clientCaching, Summary: "Says whether to track the next command or transaction."},
			{Name: "client|trackinginfo", Arity: 2, Run: clientTrackingInfo, Cost: costOwnState, Summary: "Describes the connection's tracking."},
			help("client"),
		}},
	}}, {Group: "server", Commands: []*session.Command{
		{Name: "dbsize", Arity: 1, Flags: readOnly | fast, Categories: acl.Keyspace, Run: dbSize, Summary: "Counts the database's keys."},
		{Name: "flushdb", Syntax: "[ASYNC|SYNC]", Arity: -1, Flags: write, Categories: acl.Keyspace | acl.Dangerous, NeedsAll: acl.WriteAccess, Run: flush, Summary: "Deletes the database's keys."},
		{Name: "flushall", Syntax: "[ASYNC|SYNC]", Arity: -1, Flags: write, Categories: acl.Keyspace | acl.Dangerous, NeedsAll: acl.WriteAccess, Run: flush, Summary: "Deletes the keys of all databases."},
		{Name: "save", Arity: 1, Flags: admin | noMulti, Run: save, Summary: "Writes a snapshot, while other clients are served."},
		{Name: "bgsave", Syntax: "[SCHEDULE]", Arity: -1, Flags: admin, Run: backgroundSave, Summary: "Starts a snapshot."},
		{Name: "lastsave", Arity: 1, Flags: fast, Categories: acl.Admin | acl.Dangerous, Run: lastSave, Summary: "Returns the Unix time of the last snapshot, or of the start."},
		{Name: "shutdown", Syntax: "[NOSAVE|SAVE] [NOW] [FORCE]", Arity: -1, Flags: admin | noMulti, Run: shutdown, Summary: "Stops the server."},
		{Name: "info", Syntax: "[section [section ...]]", Arity: -1, Flags: scriptable, Categories: acl.Dangerous, Run: info, Cost: costReport, Summary: "Returns the server's figures."},
		{Name: "monitor", Arity: 1, Flags: admin | noMulti, NeedsAll: acl.ReadAccess, Run: monitor, Summary: "Streams the commands that this node runs."},
		slowlogCommand(),
		latencyCommand(),
		{Name: "time", Arity: 1, Flags: fast | scriptable, Run: serverTime, Summary: "Returns the server's time."},
		{Name: "role", Arity: 1, Flags: fast, Categories: acl.Admin | acl.Dangerous, Run: role, Summary: "Says whether this node leads or follows."},
		{Name: "memory", Arity: -2, Summary: "Reports on memory.", Subcommands: []*session.Command{
			{Name: "memory|usage", Syntax: "key [SAMPLES count]", Arity: -3, Flags: readOnly, Keys: keysAt(2, 2), Needs: anyAccess, Run: memoryUsage, Summary: "Returns the bytes that a key counts towards maxmemory."},
			help("memory"),
		}},
		{Name: "config", Arity: -2, Summary: "Reads and changes settings.", Subcommands: []*session.Command{
			{Name: "config|get", Syntax: "pattern [pattern ...]", Arity: -3, Flags: admin, Run: configGet, AccessOf: settingsAccess(route.Read), Summary: "Returns settings."},
			{Name: "config|set", Syntax: "parameter value [parameter value ...]", Arity: -4, Flags: admin | secret, Run: configSet, AccessOf: settingsAccess(route.Write), FollowUp: setOwnSettings, Summary: "Changes settings, all or none."},
			{Name: "config|resetstat", Arity: 2, Flags: admin, Run: configResetStat, Summary: "Starts the counters of INFO again from 0."},
			help("config"),
		}},
		aclCommand(),
		{Name: "module", Arity: -2, Summary: "Reports on modules.", Subcommands: []*session.Command{
			{Name: "module|list", Arity: 2, Flags: admin, Run: moduleList, Summary: "Lists bf, for clients that look for RedisBloom."},
			help("module"),
		}},
		{Name: "command", Arity: -1, Categories: acl.Connection, Run: commandInfo, Cost: costCommands, Summary: "Describes all commands.", Subcommands: []*session.Command{
			{Name: "command|count", Arity: 2, Run: commandCount, Summary: "Counts the commands."},
			{Name: "command|list", Arity: 2, Run: commandList, Summary: "Lists the commands' names."},
			{Name: "command|info", Syntax: "[command [command ...]]", Arity: -2, Run: commandInfo, Cost: costCommands, Summary: "Returns commands' arity, flags and key positions."},
			{Name: "command|docs", Syntax: "[command [command ...]]", Arity: -2, Run: commandDocs, Cost: costCommands, Summary: "Returns commands' summaries and arguments."},
			{Name: "command|getkeys", Syntax: "command [argument [argument ...]]", Arity: -3, Flags: secret, Run: commandGetKeys, Cost: costEcho, Summary: "Returns the keys of a request."},
			help("command"),
		}},
	}}, {Group: "scripting", Category: acl.Scripting, Commands: scriptingCommands()}, {Group: "cluster", Commands: clusterCommands()}}
}
