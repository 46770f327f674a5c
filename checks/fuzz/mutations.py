"""Ways to damage bytes and numbers."""

import gzip

EDGES = [0, 1, 2, 7, 255, 256, 625, 65535, 10**8, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**63 - 1]


def near(rng, number):
    """A number that is a little off, or on an edge."""
    return rng.choice([number + 1, number - 1, -1, -number, *rng.choices(EDGES, k=4)])


def damaged(rng, data, words=(b"\0", b"\xff" * 4, b"\xff\xff\xff\x7f", bytes(8))):
    """Flips, overwrites, inserts, drops, repeats or cuts, in one to three places."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 3])):
        at, word, span = rng.randrange(len(data) + 1), rng.choice(words), rng.randint(1, 16)
        match rng.randrange(10):
            case 0 | 1 | 2 if at < len(data):
                data[at] ^= 1 << rng.randrange(8)
            case 3 | 4 | 5:
                data[at : at + len(word)] = word
            case 6:
                data[at:at] = word
            case 7:
                del data[at : at + span]
            case 8:
                data[at:at] = data[at : at + span]
            case 9:
                del data[at:]
    return bytes(data)


def sometimes_damaged(rng, data, chance=0.3):
    return damaged(rng, data) if rng.random() < chance else data


def maybe_gzipped(rng, data):
    """Packs data after it was mutated, so the checksum is right unless it is damaged in turn."""
    if rng.random() < 0.5:
        return data
    cut = rng.choice([0, rng.randint(0, len(data))])  # a gzip file may have several members
    parts = [data[:cut], data[cut:]] if cut else [data]
    return sometimes_damaged(rng, b"".join(gzip.compress(part, 1, mtime=0) for part in parts))
