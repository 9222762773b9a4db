"""Looks up items through redis-py for some seconds, and prints items per second."""
import base64
import json
import random
import sys
import time

import redis

port, seconds = int(sys.argv[1]), float(sys.argv[2])
filters = redis.Redis(host="127.0.0.1", port=port).bf()
# Even places hold hits, and odd places misses.
batches = [[base64.b64decode(item) for item in batch] for batch in json.load(sys.stdin)]
filters.exists("f", "warm")
items, start = 0, time.perf_counter()
while time.perf_counter() - start < seconds:
    answers = filters.mexists("f", *random.choice(batches))
    if len(answers) != 1000 or not all(answers[::2]):
        sys.exit("the server denied an item that it was given")
    items += 1000
print(items / (time.perf_counter() - start))
