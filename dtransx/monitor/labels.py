"""Labels as the pages show them: as typed, short enough, and still different from each other."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from os.path import commonprefix

from markupsafe import Markup, escape
from numpy.typing import ArrayLike

from dtransx.store.labels import Labels
from dtransx.triples.reading.counts import as_typed

LONGEST_TEXT = 4000  # characters of a label or a reason that are looked at
_LONG_WORD = re.compile(r"(\S{20,})")
_CLAUSE_START, _CLAUSE_END = "(?:(?<=^if )|(?<= and )|(?<=, then ))", "(?= and |, then |$)"
_VARIABLE = re.compile(f"({_CLAUSE_START}[A-Z](?= )|(?<= )[A-Z]{_CLAUSE_END})")
_NAMESPACE = re.compile(r"(?:\S*?://\S*[/#](?=\S))?")
_PARTS, _SMALLER_PARTS = re.compile(r"(?<=[^/:])(?=[/#])"), re.compile(r"(?<=[_.])(?=[^\W_])")


def _namespace(text: str) -> str:
    """Of an IRI; anything else has none."""
    return text[: len(text) - len(_NAMESPACE.sub("", text, 1))]


def _start(text: str, shared: int, limit: int) -> int:
    """From where to show a long text that has so many first characters in common with another."""
    namespace = len(_namespace(text))
    wanted = min(max(shared, namespace), len(text) - 1)
    if len(text) <= limit or (wanted < limit // 2 and not namespace):
        return 0
    earliest = max(wanted - limit * 3 // 4, 0)
    breaks = (max(text.rfind(mark, earliest, wanted) for mark in marks) for marks in ("/#:", " _"))
    return next((at + 1 for at in breaks if at >= 0), max(wanted - limit // 2, 0))


def _starts(texts: Iterable[str], limit: int) -> dict[str, int]:
    shared = dict.fromkeys(texts, 0)
    for pair in pairwise(sorted(shared)):
        length = len(commonprefix(pair))  # noqa: RUF071 (they are no paths)
        shared |= {text: max(shared[text], length) for text in pair}
    return {text: _start(text, length, limit) for text, length in shared.items()}


def _cut(text: str, start: int, limit: int) -> str:
    return "…" * (start > 0) + text[start : start + limit] + "…" * (start + limit < len(text))


def _alike(short: dict[str, str]) -> list[list[str]]:
    groups = defaultdict(list)
    for text, shown in short.items():
        groups[shown].append(text)
    return [group for group in groups.values() if len(group) > 1]


def shorten(texts: Sequence[str], limit: int) -> list[str]:
    """Cut each text to about ``limit`` characters, around where it differs from the others.

    Those that then look alike also show where their beginnings differ, or at last a number.
    """
    starts = _starts(texts, limit)
    short = {text: _cut(text, start, limit) for text, start in starts.items()}
    for group in _alike(short):
        earlier = _starts((text[: starts[text]] for text in group), limit)
        for text in group:
            beginning = text[: starts[text]]
            short[text] = _cut(beginning, earlier[beginning], limit).rstrip("…") + short[text]
    for group in _alike(short):
        short |= {text: f"{short[text]} [{number}]" for number, text in enumerate(group, 1)}
    return [short[text] for text in texts]


def display_names(labels: Labels, ids: ArrayLike, limit: int = 160) -> list[str]:
    """With the display name first, where there is one."""
    pairs = zip(labels.take(ids), labels.display(ids), strict=True)
    return shorten([f"{name} ({label})" if name else label for label, name in pairs], limit)


def captions_of(labels: Labels, ids: ArrayLike, limit: int) -> list[str]:
    """Where there is little room: a display name without its label, unless two have that name."""
    names = labels.display(ids)
    pairs = zip(labels.take(ids), names, strict=True)
    return shorten([name if name and names.count(name) == 1 else own for own, name in pairs], limit)


def text(value: str) -> str:
    return as_typed(value, LONGEST_TEXT)


def _breakable(word: str) -> Markup:
    parts = (
        _SMALLER_PARTS.split(part) if _LONG_WORD.match(part) else [part]
        for part in _PARTS.split(word)
    )
    return Markup("<wbr>").join(chain.from_iterable(parts))


def _long_word(word: str) -> Markup:
    if not (namespace := _namespace(word)):
        return _breakable(word)
    markup = Markup('<span class="ns" title="{}">{}</span><wbr>{}')
    return markup.format(namespace, _breakable(namespace), _breakable(word[len(namespace) :]))


def words(value: str) -> Markup:
    """Escaped text, whose long words may break between their parts. IRIs' namespaces are faint."""
    parts = _LONG_WORD.split(text(value))
    return Markup().join(
        _long_word(part) if n % 2 else escape(part) for n, part in enumerate(parts)
    )


def rule(value: str) -> Markup:
    """Like ``words``. Its variables stand out, or they would be lost among long relations."""
    bold, parts = Markup("<b>{}</b>").format, _VARIABLE.split(text(value))
    return Markup().join((bold if n % 2 else words)(part) for n, part in enumerate(parts))
