"""Feeds damaged graph files to the readers, under a 1 GiB memory cap: `python -m tests.fuzz_readers COUNT [SEED]`.

Each input must give a graph or a GraphError within a second of CPU time, and a damaged plan must never be loaded.
"""

import json
import os
import random
import resource
import sys
import time
from collections import Counter

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each thread reserves address space

from hipdnn_core import GraphError, Handle, Program, find_device, write_graph, write_graph_json
from hipdnn_core.testing.cases import CASES

ODD_NUMBERS = [0, 1, -1, 2, 3, 7, 255, 2**15, 2**31 - 1, -(2**31), 2**32 - 4, 2**56, 2**63 - 1, -(2**63)]
ODD_VALUES = [None, True, "", "nan", "float", "NONE", 1.5, 1e400, 2**64, [], {}, [[]], [0], [1] * 17, {"a": 1}]


def damage_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 1, 2, 8])):
        at, kind = chance.randrange(len(data)), chance.randrange(8)
        if kind == 0:
            return bytes(data[: at & chance.choice([-1, -4])])
        if kind < 4:
            data[at] ^= 1 << chance.randrange(8)
        elif kind < 6:
            width = chance.choice([2, 4, 8])
            data[at & -width : (at & -width) + width] = (chance.choice(ODD_NUMBERS) % 256**width).to_bytes(
                width, "little"
            )
        else:
            source = chance.randrange(len(data)) & -4
            part = data[source : source + 16] if kind == 6 else chance.randbytes(16)
            data[at & -4 : (at & -4) + len(part)] = part
    return bytes(data)


def damage_values(document, chance):
    """Change one value in place. The data of a custom op is JSON too."""
    places, pending = [], [document]
    while pending:
        parent = pending.pop()
        for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
            places += [(parent, key)] * (20 if key == "data" else 1)
            if isinstance(parent[key], dict | list) and key != "data":
                pending.append(parent[key])
    (parent, key), (other, other_key), kind = chance.choice(places), chance.choice(places), chance.randrange(6)
    if key == "data":
        parent[key] = list(damage_values(json.loads(bytes(parent[key])), chance))
    elif kind == 0:
        del parent[key]
    elif kind == 1:
        parent[key] = json.loads(json.dumps(other[other_key]))
    else:
        parent[key] = chance.choice(ODD_VALUES if kind == 2 else ODD_NUMBERS)
    return json.dumps(document).encode()


def corpus(handle):
    """Each row as a graph, as JSON, and with its plan."""
    for case in CASES.values():
        graph, program = case.on(case.types[0], case.layouts[0]).lowered(), Program()
        program.deserialize(binary := write_graph(graph), handle)
        yield binary, write_graph_json(graph).encode(), program.serialize(), graph.key()


def main(count, seed=0):
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    handle = Handle(find_device("cpu"))
    files, outcomes, slowest = list(corpus(handle)), Counter(), 0
    for number in range(count):
        chance = random.Random(f"{seed} {number}")
        binary, text, container, key = chance.choice(files)
        form = chance.choice(["binary"] * 4 + ["values"] * 4 + ["text", "container", "foreign"])
        if form == "values":
            data = damage_values(json.loads(text), chance)
        elif form == "foreign":
            data = chance.choice([b"", b"\x08\0\0\0", b"\x0c\0\0\0HDGP", b"{"]) + chance.randbytes(
                4 * chance.randrange(64)
            )
        else:
            data = damage_bytes({"binary": binary, "text": text, "container": container}[form], chance)
        start, program = time.process_time(), Program()
        try:
            program.deserialize(data, handle, stored_plan_only=form == "container")
            assert form != "container" or program.graph.key() == key, "a plan was loaded with a damaged graph"
            outcomes[f"{form} read"] += 1
        except GraphError as error:
            assert error.__cause__ is None or "damaged" in error.message, (number, error)
            outcomes[f"{form} refused"] += 1
        except BaseException as error:
            error.add_note(f"input {number} of seed {seed}, {form}")
            raise
        slowest = max(slowest, time.process_time() - start)
        assert slowest < 1, f"input {number} of seed {seed} took {slowest:.1f} s"
    print(json.dumps({"outcomes": dict(sorted(outcomes.items())), "slowest_ms": round(1000 * slowest)}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
