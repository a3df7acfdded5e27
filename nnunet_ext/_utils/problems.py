"""Lists of problems, short enough to read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

_MOST_REPEATS = 3
"""So many problems of one kind each keep their own line."""
_EXAMPLES = 3

_QUOTED = r"""(?<!\w)(?:'.*?'|".*?")(?!\w)"""
_NUMBER_OR_FILE = r"\S*(?:[\d/\\]|\.[A-Za-z])\S*"
_PARTICULARS = re.compile(rf"(?:(?:{_QUOTED}|{_NUMBER_OR_FILE})[ ,.]*)+")


def collapse(problems: Iterable[str]) -> list[str]:
    """One line for each problem, except that one which repeats is given once, with a count and examples.

    Args:
        problems: Lines in the form `SUBJECT: cause and way out`. Two are of one kind if their causes differ only in
            numbers, file names and quoted text.

    Example:
        >>> collapse(f"{name}.png: has no mask." for name in "abcdef")
        ['a.png: has no mask. Likewise 5 more, such as b.png; c.png; d.png.']
    """
    by_kind = defaultdict(list)
    for line in dict.fromkeys(line for problem in problems for line in problem.splitlines()):
        cause = line.partition(": ")[2] or line
        by_kind[_PARTICULARS.sub("*", cause)].append(line)

    lines = []
    for first, *repeats in by_kind.values():
        if len(repeats) < _MOST_REPEATS:
            lines += [first, *repeats]
        else:
            examples = "; ".join(_subject(line) for line in repeats[:_EXAMPLES])
            lines.append(f"{first} Likewise {len(repeats)} more, such as {examples}.")
    return lines


def some_of(names: Sequence[str], most: int = _EXAMPLES) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


def _subject(line: str) -> str:
    """Without its folders, which the first line shows."""
    return re.split(r"[/\\]", line.partition(": ")[0])[-1]
