"""Drives a server through redis-py. Arguments: a URL, and "default" or a protocol version."""
import sys

import redis
import redis.cache

url, protocol = sys.argv[1:]
options = {} if protocol == "default" else {"protocol": int(protocol)}
client = redis.Redis.from_url(url, **options)
bf = client.bf()


def same(got, want):
    if got != want:
        raise AssertionError(f"got {got!r}, want {want!r}")


def raises(error, call):
    try:
        call()
    except error:
        return
    raise AssertionError(f"no {error.__name__}")


assert bf.create("f", 0.0001, 1000, expansion=4)
raises(redis.ResponseError, lambda: bf.create("f", 0.01, 10))
same([bf.add("f", "a"), bf.add("f", "a")], [1, 0])
same(bf.madd("f", "a", b"\x00\r\n\xff", 7), [0, 1, 1])
same(bf.mexists("f", "7", b"\x00\r\n\xff", "z"), [1, 1, 0])
same(bf.insert("g", ["a", "b"], capacity=50, error=0.001, noScale=True), [1, 1])
raises(redis.ResponseError, lambda: bf.insert("missing", ["a"], noCreate=True))
same(bf.card("f"), 3)
info = bf.info("f")
if isinstance(info, dict):
    same([info[b"Capacity"], info[b"Number of items inserted"], info[b"Expansion rate"]], [1000, 3, 4])
else:
    same([info.capacity, info.insertedNum, info.expansionRate], [1000, 3, 4])

for item, pipe in {"queued": client.pipeline(), "piped": client.pipeline(transaction=False)}.items():
    pipe.bf().exists("f", item)
    pipe.bf().add("f", item)
    pipe.bf().exists("f", item)
    same(pipe.execute(), [0, 1, 1])
with client.pipeline() as transaction:
    transaction.watch("f")
    bf.add("f", "meanwhile")
    transaction.multi()
    transaction.execute_command("BF.ADD", "f", "late")
    raises(redis.WatchError, transaction.execute)
same(bf.exists("f", "late"), 0)

iterator, chunk = bf.scandump("f", 0)
while iterator != 0:
    bf.loadchunk("copy", iterator, chunk)
    iterator, chunk = bf.scandump("f", iterator)
same(bf.mexists("copy", "a", "meanwhile", "z"), [1, 1, 0])

assert client.expire("g", 1000) and 900 < client.ttl("g") <= 1000
same(sorted(client.scan_iter()), [b"copy", b"f", b"g"])
same(client.info()["db0"]["keys"], 3)
same(client.client_info()["db"], 0)
assert any(int(entry["id"]) == client.client_id() for entry in client.client_list())
same(client.command()["bf.add"]["first_key_pos"], 1)
same(client.delete("f", "g", "copy"), 3)

if protocol == "3":
    caching = redis.Redis.from_url(url, protocol=3, cache_config=redis.cache.CacheConfig())
    same([caching.type("f"), caching.type("f"), caching.get_cache().size], [b"none", b"none", 1])
    bf.add("f", "a")
    while caching.type("f") == b"none":  # until the invalidation has arrived
        pass
    same(client.delete("f"), 1)
print("passed")
