// Drives a server through node-redis. Arguments: a URL, and the name under which the client is installed.
import assert from "node:assert/strict";

const [url, module] = process.argv.slice(2);
const { createClient, RESP_TYPES, WatchError } = await import(module);
const client = await createClient({ url }).connect();
const { bf } = client;

assert.equal(await bf.reserve("f", 0.0001, 1000, { EXPANSION: 4 }), "OK");
await assert.rejects(bf.reserve("f", 0.01, 10), /item exists/);
assert.deepEqual(await Promise.all([bf.add("f", "a"), bf.add("f", "a")]), [true, false]);
assert.deepEqual(await bf.mAdd("f", ["a", "b", "用户"]), [false, true, true]);
assert.deepEqual(await bf.mExists("f", ["用户", "z"]), [true, false]);
assert.deepEqual(await bf.insert("g", ["a"], { CAPACITY: 50, ERROR: 0.001, NONSCALING: true }), [true]);
assert.equal(await bf.card("f"), 3);
const info = await bf.info("f");
assert.deepEqual([info.Capacity, info["Number of items inserted"], info["Expansion rate"]], [1000, 3, 4]);

assert.deepEqual(await client.multi().bf.add("f", "t").bf.exists("f", "t").exec(), [true, true]);
await client.watch("f");
await bf.add("f", "meanwhile");
await assert.rejects(client.multi().bf.add("f", "late").exec(), WatchError);

// JavaScript holds the iterators in doubles.
const binary = client.withTypeMapping({ [RESP_TYPES.BLOB_STRING]: Buffer });
for (let step = await binary.bf.scanDump("f", 0); step.iterator !== 0; step = await binary.bf.scanDump("f", step.iterator)) {
  await bf.loadChunk("copy", step.iterator, step.chunk);
}
assert.deepEqual(await bf.mExists("copy", ["a", "meanwhile", "late"]), [true, true, false]);

const keys = [];
for await (const page of client.scanIterator()) keys.push(...page);
assert.deepEqual(keys.sort(), ["copy", "f", "g"]);
await client.close();
console.log("passed");
