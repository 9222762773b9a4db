"""Looks up items through redis-py for some seconds, and prints items per second."""
import random
import struct
import sys
import time

import redis

port, held, seconds = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
filters = redis.Redis(host="127.0.0.1", port=port).bf()
# Even places hold hits, and odd places misses.
batches = [
    [struct.pack("<I", random.randrange(held) | i % 2 << 31) + b"-" * 12 for i in range(1000)]
    for _ in range(100)
]
filters.exists("f", "warm")
items, start = 0, time.perf_counter()
while time.perf_counter() - start < seconds:
    answers = filters.mexists("f", *random.choice(batches))
    if len(answers) != 1000 or not all(answers[::2]):
        sys.exit("the server denied an item that it was given")
    items += 1000
print(items / (time.perf_counter() - start))
