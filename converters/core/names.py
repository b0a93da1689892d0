"""Names in a spec."""

import itertools
import re
from collections.abc import Iterator


def spec_name(name: str) -> str:
    """The name, without the characters that mean something else in a spec or on the command line."""
    return re.sub(r"[$,\x00-\x1f]+", "_", name)


def numbered(stem: str) -> Iterator[str]:
    """Candidates for a unique name: `stem`, `stem_2`, `stem_3` and so on."""
    return itertools.chain([stem], (f"{stem}_{count}" for count in itertools.count(2)))
