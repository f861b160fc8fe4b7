"""Damage for the parsers. EDGE_TEACH_FUZZ=N gives each N examples, for a longer search."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

SEARCH = settings(
    max_examples=int(os.environ.get("EDGE_TEACH_FUZZ", 40)), suppress_health_check=list(HealthCheck)
)
_TOKENS = [b"9" * 5000, b"9" * 400, b"-9999999999", b"\0", b"\xff", b"\n", b"[" * 3000, b"../", b"nan", b"0"]
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 5)
    | st.floats()
    | st.sampled_from(["", "a", "1", "../a", "\0"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("a"), inner),
    max_leaves=4,
)


@st.composite
def damaged(draw, content):
    """The content cut short, or with a few bytes changed, dropped or added."""
    random, content = draw(st.randoms(use_true_random=True)), bytearray(content)
    for _ in range(random.choice([1, 1, 2, 4])):
        at, kind = random.randrange(len(content) + 1), random.randrange(8)
        if kind == 0:
            del content[at:]
        elif kind < 3:
            content[at : at + random.randrange(3)] = random.choice([b"", *_TOKENS])
        else:
            content[at : at + 1] = [random.choice([0, 1, 2, 7, 127, random.randrange(256)])]
    return bytes(content)
