package commands

import (
	"time"

	"github.com/bloomd-io/bloomd/internal/route"
)

// A family is the commands of one of Redis's documentation groups.
type family struct {
	group    string
	commands []*command
}

// table declares every command. Dispatch, arity errors, COMMAND, HELP and the
// check of docs/commands.md all read it.
func table() []family {
	oneKey, twoKeys, allKeys := keyRange{1, 1}, keyRange{1, 2}, keyRange{1, -1}
	const condition = " [NX|XX|GT|LT]"
	help := func(parent string) *command {
		return &command{name: parent + "|help", arity: 2, run: (*Session).help, summary: "Lists the subcommands."}
	}

	return []family{{"bf", []*command{
		{name: "bf.reserve", syntax: "key error_rate capacity [EXPANSION expansion] [NONSCALING] [WINDOW seconds]", arity: -4, flags: write | denyOOM, keys: oneKey, run: (*Session).reserve, forecast: forecastReserve, summary: "Creates an empty filter."},
		{name: "bf.add", syntax: "key item", arity: 3, flags: write | denyOOM | fast | itemized, keys: oneKey, runMany: (*Session).addMany, forecast: forecastAdd, summary: "Adds an item, and says whether it was new."},
		{name: "bf.madd", syntax: "key item [item ...]", arity: -3, flags: write | denyOOM | itemized, keys: oneKey, runMany: (*Session).addMany, forecast: forecastAdd, summary: "Adds items, and says of each whether it was new."},
		{name: "bf.insert", syntax: "key [CAPACITY capacity] [ERROR error_rate] [EXPANSION expansion] [NOCREATE] [NONSCALING] [WINDOW seconds] ITEMS item [item ...]", arity: -4, flags: write | denyOOM | itemized, keys: oneKey, run: (*Session).insert, forecast: forecastInsert, summary: "Adds items, with the parameters for a filter that is missing."},
		{name: "bf.exists", syntax: "key item", arity: 3, flags: readOnly | fast | itemized, keys: oneKey, runMany: (*Session).containsMany, summary: "Says whether an item may have been added."},
		{name: "bf.mexists", syntax: "key item [item ...]", arity: -3, flags: readOnly | itemized, keys: oneKey, runMany: (*Session).containsMany, summary: "Says of each item whether it may have been added."},
		{name: "bf.card", syntax: "key", arity: 2, flags: readOnly | fast, keys: oneKey, run: (*Session).card, summary: "Returns how many adds were new."},
		{name: "bf.info", syntax: "key [CAPACITY|SIZE|FILTERS|ITEMS|EXPANSION|ERROR]", arity: -2, flags: readOnly | fast, keys: oneKey, run: (*Session).filterInfo, summary: "Describes a filter."},
		{name: "bf.stats", syntax: "key", arity: 2, flags: readOnly, keys: oneKey, run: (*Session).filterStats, summary: "Measures a filter's fill and present error rate."},
		{name: "bf.debug", syntax: "key", arity: 2, flags: readOnly | measured, keys: oneKey, run: (*Session).filterDebug, cost: costDebug, summary: "Describes a filter's layers."},
		{name: "bf.merge", syntax: "destination source [source ...]", arity: -3, flags: write | denyOOM | bulky, keys: allKeys, run: (*Session).merge, forecast: forecastMerge, claim: claimMerge, summary: "Adds to a filter all that others hold."},
		{name: "bf.forcemerge", syntax: "destination source [source ...]", arity: -3, flags: write | denyOOM | bulky, keys: allKeys, run: (*Session).forceMerge, forecast: forecastMerge, claim: claimMerge, summary: "Merges as BF.MERGE does, even if that breaks the error rate."},
		{name: "bf.clear", syntax: "key", arity: 2, flags: write, keys: oneKey, run: (*Session).clearFilter, claim: claimClear, summary: "Empties a filter, and keeps its parameters and expiry."},
		{name: "bf.scandump", syntax: "key iterator", arity: 3, flags: readOnly | measured, access: route.LeaderRead, keys: oneKey, run: (*Session).scanDump, cost: costScanDump, summary: "Returns the next chunk of a filter's dump."},
		{name: "bf.loadchunk", syntax: "key iterator data", arity: 4, flags: write | denyOOM, keys: oneKey, run: (*Session).loadChunk, forecast: forecastLoadChunk, claim: claimLoadChunk, cost: costLoadChunk, summary: "Loads a chunk of a dump, bloomd's or RedisBloom's."},
	}}, {"generic", []*command{
		{name: "del", syntax: "key [key ...]", arity: -2, flags: write, keys: allKeys, run: (*Session).del, forecast: forecastDelete, claim: claimDelete, summary: "Deletes filters."},
		{name: "unlink", syntax: "key [key ...]", arity: -2, flags: write | fast, keys: allKeys, run: (*Session).del, forecast: forecastDelete, claim: claimDelete, summary: "Deletes filters, as DEL does."},
		{name: "exists", syntax: "key [key ...]", arity: -2, flags: readOnly | fast, keys: allKeys, run: (*Session).exists, summary: "Counts the keys that exist."},
		{name: "type", syntax: "key", arity: 2, flags: readOnly | fast, keys: oneKey, run: (*Session).keyType, summary: "Returns MBbloom-- for a filter, or none."},
		{name: "get", syntax: "key", arity: 2, flags: readOnly | fast, keys: oneKey, run: (*Session).get, summary: "Returns nil for a missing key, and WRONGTYPE for a filter."},
		{name: "rename", syntax: "key newkey", arity: 3, flags: write, keys: twoKeys, run: (*Session).rename, forecast: forecastRename, claim: claimRename, summary: "Renames a filter, replacing any other of that name."},
		{name: "renamenx", syntax: "key newkey", arity: 3, flags: write | fast, keys: twoKeys, run: (*Session).renameNX, forecast: forecastRename, claim: claimRename, summary: "Renames a filter if the name is free."},
		{name: "dump", syntax: "key", arity: 2, flags: readOnly | measured, keys: oneKey, run: (*Session).dump, cost: costDump, summary: "Returns a whole filter as one value, for RESTORE."},
		{name: "restore", syntax: "key ttl payload [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]", arity: -4, flags: write | denyOOM | bulky, keys: oneKey, run: (*Session).restore, forecast: forecastRestore, claim: claimRestore, cost: costRestore, summary: "Creates a filter from what DUMP returned, here or in RedisBloom."},
		{name: "scan", syntax: "cursor [MATCH pattern] [COUNT count] [TYPE type]", arity: -2, flags: readOnly | measured, run: (*Session).scan, cost: costScan, summary: "Lists keys, a few at a time."},
		{name: "keys", syntax: "pattern", arity: 2, flags: readOnly | measured, run: (*Session).listKeys, cost: costKeys, summary: "Lists all keys that match a pattern."},
		{name: "expire", syntax: "key seconds" + condition, arity: -3, flags: write | fast, keys: oneKey, run: expire(time.Second, fromNow), forecast: forecastExpire(time.Second, fromNow), claim: claimExpire(time.Second, fromNow), summary: "Sets a key's time to live."},
		{name: "pexpire", syntax: "key milliseconds" + condition, arity: -3, flags: write | fast, keys: oneKey, run: expire(time.Millisecond, fromNow), forecast: forecastExpire(time.Millisecond, fromNow), claim: claimExpire(time.Millisecond, fromNow), summary: "Sets a key's time to live."},
		{name: "expireat", syntax: "key unix-time-seconds" + condition, arity: -3, flags: write | fast, keys: oneKey, run: expire(time.Second, fromEpoch), forecast: forecastExpire(time.Second, fromEpoch), claim: claimExpire(time.Second, fromEpoch), summary: "Sets when a key expires."},
		{name: "pexpireat", syntax: "key unix-time-milliseconds" + condition, arity: -3, flags: write | fast, keys: oneKey, run: expire(time.Millisecond, fromEpoch), forecast: forecastExpire(time.Millisecond, fromEpoch), claim: claimExpire(time.Millisecond, fromEpoch), summary: "Sets when a key expires."},
		{name: "persist", syntax: "key", arity: 2, flags: write | fast, keys: oneKey, run: (*Session).persist, summary: "Removes a key's expiry."},
		{name: "ttl", syntax: "key", arity: 2, flags: readOnly | fast, keys: oneKey, run: expiry(time.Second, fromNow), summary: "Returns a key's time to live in seconds."},
		{name: "pttl", syntax: "key", arity: 2, flags: readOnly | fast, keys: oneKey, run: expiry(time.Millisecond, fromNow), summary: "Returns a key's time to live in milliseconds."},
		{name: "expiretime", syntax: "key", arity: 2, flags: readOnly | fast, keys: oneKey, run: expiry(time.Second, fromEpoch), summary: "Returns when a key expires, in Unix seconds."},
		{name: "pexpiretime", syntax: "key", arity: 2, flags: readOnly | fast, keys: oneKey, run: expiry(time.Millisecond, fromEpoch), summary: "Returns when a key expires, in Unix milliseconds."},
	}}, {"transactions", []*command{
		{name: "multi", arity: 1, flags: fast | immediate | opens, run: (*Session).multi, summary: "Starts queueing commands."},
		{name: "exec", arity: 1, flags: immediate | commits, run: (*Session).exec, accessOf: (*Session).execAccess, summary: "Runs the queued commands as one step."},
		{name: "discard", arity: 1, flags: fast | immediate, run: (*Session).discard, summary: "Drops the queued commands."},
		{name: "watch", syntax: "key [key ...]", arity: -2, flags: fast | immediate | watches, accessOf: (*Session).watchAccess, keys: allKeys, run: (*Session).watchKeys, summary: "Makes EXEC do nothing if a key changes first."},
		{name: "unwatch", arity: 1, flags: fast, run: (*Session).unwatch, summary: "Forgets the watched keys."},
	}}, {"connection", []*command{
		{name: "hello", syntax: "[protover [AUTH username password] [SETNAME name]]", arity: -1, flags: fast | noAuth | noMulti, run: (*Session).hello, summary: "Chooses RESP2 or RESP3, and describes the server."},
		{name: "auth", syntax: "[username] password", arity: -2, flags: fast | noAuth, run: (*Session).auth, summary: "Gives the password. The only user is default."},
		{name: "ping", syntax: "[message]", arity: -1, flags: fast, run: (*Session).ping, cost: costEcho, summary: "Returns PONG, or the message."},
		{name: "echo", syntax: "message", arity: 2, flags: fast, run: (*Session).echo, cost: costEcho, summary: "Returns the message."},
		{name: "select", syntax: "index", arity: 2, flags: fast | selects, run: (*Session).selectDB, forecast: forecastSelect, followUp: (*Session).followSelect, summary: "Switches to one of 16 databases."},
		{name: "reset", arity: 1, flags: fast | noAuth | immediate | selects, run: (*Session).reset, summary: "Makes the connection as it was when new."},
		{name: "quit", arity: -1, flags: fast | noAuth | immediate, run: (*Session).quit, summary: "Closes the connection."},
		{name: "client", arity: -2, summary: "Manages connections.", subcommands: []*command{
			{name: "client|id", arity: 2, run: (*Session).clientID, summary: "Returns the connection's number."},
			{name: "client|getname", arity: 2, run: (*Session).clientGetName, cost: costOwnState, summary: "Returns the connection's name."},
			{name: "client|setname", syntax: "name", arity: 3, run: (*Session).clientSetName, summary: "Names the connection."},
			{name: "client|setinfo", syntax: "LIB-NAME|LIB-VER value", arity: 4, run: (*Session).clientSetInfo, summary: "Records the client library's name or version."},
			{name: "client|info", arity: 2, run: (*Session).clientInfo, cost: costClientInfo, summary: "Describes the connection."},
			{name: "client|list", syntax: "[TYPE type] [ID id [id ...]]", arity: -2, flags: admin, run: (*Session).clientList, cost: costClientList, summary: "Describes connections."},
			{name: "client|kill", syntax: "[ip:port] [ID id] [ADDR ip:port] [LADDR ip:port] [TYPE type] [USER username] [MAXAGE seconds] [SKIPME yes-or-no]", arity: -3, flags: admin, run: (*Session).clientKill, summary: "Closes connections."},
			{name: "client|tracking", syntax: "ON|OFF [PREFIX prefix [PREFIX prefix ...]] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]", arity: -3, run: (*Session).clientTracking, summary: "Starts or stops invalidation messages."},
			{name: "client|caching", syntax: "YES|NO", arity: 3, flags: caches, run: (*Session).clientCaching, summary: "Says whether to track the next command or transaction."},
			{name: "client|trackinginfo", arity: 2, run: (*Session).clientTrackingInfo, cost: costOwnState, summary: "Describes the connection's tracking."},
			help("client"),
		}},
	}}, {"server", []*command{
		{name: "dbsize", arity: 1, flags: readOnly | fast, run: (*Session).dbSize, summary: "Counts the database's keys."},
		{name: "flushdb", syntax: "[ASYNC|SYNC]", arity: -1, flags: write, run: (*Session).flush, forecast: forecastFlush, claim: claimFlush, summary: "Deletes the database's keys."},
		{name: "flushall", syntax: "[ASYNC|SYNC]", arity: -1, flags: write, run: (*Session).flush, forecast: forecastFlush, claim: claimFlush, summary: "Deletes the keys of all databases."},
		{name: "save", arity: 1, flags: admin | noMulti, run: (*Session).save, summary: "Writes a snapshot, while other clients are served."},
		{name: "bgsave", syntax: "[SCHEDULE]", arity: -1, flags: admin, run: (*Session).backgroundSave, summary: "Starts a snapshot."},
		{name: "lastsave", arity: 1, flags: fast, run: (*Session).lastSave, summary: "Returns the Unix time of the last snapshot, or of the start."},
		{name: "shutdown", syntax: "[NOSAVE|SAVE] [NOW] [FORCE]", arity: -1, flags: admin | noMulti, run: (*Session).shutdown, summary: "Stops the server."},
		{name: "info", syntax: "[section [section ...]]", arity: -1, run: (*Session).info, summary: "Returns the server's figures."},
		{name: "time", arity: 1, flags: fast, run: (*Session).time, summary: "Returns the server's time."},
		{name: "role", arity: 1, flags: fast, run: (*Session).role, summary: "Says whether this node leads or follows."},
		{name: "memory", arity: -2, summary: "Reports on memory.", subcommands: []*command{
			{name: "memory|usage", syntax: "key [SAMPLES count]", arity: -3, flags: readOnly, keys: keyRange{2, 2}, run: (*Session).memoryUsage, summary: "Returns the bytes that a key counts towards maxmemory."},
			help("memory"),
		}},
		{name: "config", arity: -2, summary: "Reads and changes settings.", subcommands: []*command{
			{name: "config|get", syntax: "pattern [pattern ...]", arity: -3, flags: admin, run: (*Session).configGet, accessOf: settingsAccess(route.Read), summary: "Returns settings."},
			{name: "config|set", syntax: "parameter value [parameter value ...]", arity: -4, flags: admin, run: (*Session).configSet, accessOf: settingsAccess(route.Write), followUp: (*Session).setOwnSettings, summary: "Changes settings, all or none."},
			help("config"),
		}},
		{name: "module", arity: -2, summary: "Reports on modules.", subcommands: []*command{
			{name: "module|list", arity: 2, flags: admin, run: (*Session).moduleList, summary: "Lists bf, for clients that look for RedisBloom."},
			help("module"),
		}},
		{name: "command", arity: -1, run: (*Session).commandInfo, cost: costCommands, summary: "Describes all commands.", subcommands: []*command{
			{name: "command|count", arity: 2, run: (*Session).commandCount, summary: "Counts the commands."},
			{name: "command|list", arity: 2, run: (*Session).commandList, summary: "Lists the commands' names."},
			{name: "command|info", syntax: "[command [command ...]]", arity: -2, run: (*Session).commandInfo, cost: costCommands, summary: "Returns commands' arity, flags and key positions."},
			{name: "command|docs", syntax: "[command [command ...]]", arity: -2, run: (*Session).commandDocs, cost: costCommands, summary: "Returns commands' summaries and arguments."},
			{name: "command|getkeys", syntax: "command [argument [argument ...]]", arity: -3, run: (*Session).commandGetKeys, cost: costEcho, summary: "Returns the keys of a request."},
			help("command"),
		}},
	}}, {"cluster", clusterCommands()}}
}
