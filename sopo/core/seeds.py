"""Every random draw is named, so a resumed run needs no generator state and ranks need no agreement."""

import hashlib
import random


def derive_seed(*name: object) -> int:
    """Returns a 63-bit seed that depends on the arguments alone, such as a run's seed and a step."""
    return int.from_bytes(hashlib.sha256(repr(name).encode()).digest()[:8]) >> 1


def derive_random(*name: object) -> random.Random:
    return random.Random(derive_seed(*name))


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
