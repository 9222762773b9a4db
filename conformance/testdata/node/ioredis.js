// Drives a server through ioredis. Arguments: a URL, and the name under which the client is installed.
import assert from "node:assert/strict";
import { once } from "node:events";

const [url, module] = process.argv.slice(2);
const { default: Redis } = await import(module);
const client = new Redis(url);
await once(client, "ready");

// An answer is a number or a boolean, by the protocol that the client's version chooses.
const numbers = (answers) => answers.map(Number);
const results = (replies) => numbers(replies.map(([error, value]) => error ?? value));

assert.equal(await client.call("BF.RESERVE", "f", 0.0001, 1000), "OK");
await assert.rejects(client.call("BF.RESERVE", "f", 0.01, 10), /item exists/);
assert.deepEqual(numbers(await client.call("BF.MADD", "f", "a", "a", Buffer.from([0, 13, 10, 255]))), [1, 0, 1]);
assert.deepEqual(numbers(await client.call("BF.MEXISTS", "f", Buffer.from([0, 13, 10, 255]), "z")), [1, 0]);
assert.deepEqual(results(await client.pipeline().call("BF.ADD", "f", "p").call("BF.EXISTS", "f", "q").exec()), [1, 0]);
assert.deepEqual(results(await client.multi().call("BF.ADD", "f", "t").call("BF.CARD", "f").exec()), [1, 4]);
assert.deepEqual((await client.scanStream().toArray()).flat(), ["f"]);
assert.equal(await client.quit(), "OK");
console.log("passed");
