"""Seeded damage to a file's bytes."""

import os
import random

SCALE = int(os.environ.get("DGDEPLOY_FUZZ", "1"))  # for a longer run by hand


def mutations(content, count, within=None):
    """Each has a byte changed, added or dropped, or its end cut off. `within` keeps the damage to a header."""
    chance = random.Random(len(content))
    for _ in range(count * SCALE):
        at = chance.randrange(min(within or len(content), len(content)))
        byte = bytes([chance.choice([0, 255, chance.randrange(256), chance.choice(content), content[at] ^ 1])])
        rest = chance.choice([byte + content[at + 1 :]] * 5 + [byte + content[at:], content[at + 1 :], b""])
        yield content[:at] + rest
