"""Objects with awkward texts, and the memory that a cache keeps for them."""

import gc
import tracemalloc

from informers import Object

TEXTS = ("", "a", "b", '","', '\\","', "é", "x" * 300)


def random_value(chance, depth=0):
    kind = chance.random() if depth < 3 else 1
    if kind < 0.3:
        return {chance.choice(TEXTS): random_value(chance, depth + 1) for _ in range(chance.randrange(5))}
    if kind < 0.5:
        return [random_value(chance, depth + 1) for _ in range(chance.randrange(5))]
    return chance.choice((*TEXTS, 1, None, True))


def random_object(chance, resource):
    def mapping():
        return {key: chance.choice(TEXTS) for key in chance.sample(TEXTS, chance.randrange(3))}

    owner = {"apiVersion": "v1", "kind": "K", "name": "o", "uid": chance.choice("uv")}
    metadata = {
        "name": chance.choice(TEXTS),
        "namespace": chance.choice(TEXTS),
        "labels": mapping(),
        "annotations": mapping(),
        "finalizers": chance.sample(TEXTS, chance.randrange(3)),
        "ownerReferences": [{**owner, "controller": chance.choice((True, False, None))}],
    }
    return Object.from_dict(resource, {"metadata": metadata, "spec": random_value(chance)})


def bytes_kept_by(make):
    tracemalloc.start()
    try:
        kept = make()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], kept
    finally:
        tracemalloc.stop()
