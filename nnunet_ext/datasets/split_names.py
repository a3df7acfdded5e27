"""The names that users give to the training, validation and test sets."""

import re
from collections.abc import Collection

from nnunet_ext.datasets.description import Role

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("train", "training", "tr"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing", "ts", "holdout", "heldout", "holdouttest", "heldouttest"), "test"),
}
_NOUN = r"(?:data|set|cohort|group|split|subset|partition|case|image|sample|patient)s?"
_QUALIFIER = r"(?:internal|external|independent|final|temporal|prospective|unseen)"
_NOUN_SUFFIX = re.compile(rf"(?:{_NOUN})+$")
_SPLIT_HEADER = re.compile(r"(?i)(?<![a-z])(?:test|train|h[eo]ld.?out|fold(?!er)|split|val(?:id|\b)|cv\b)")
_SPLIT_VALUE = re.compile(
    rf"{_QUALIFIER}*(?:(?:test|train|h[eo]ldout|val|valid|validation|eval|evaluation|external|unseen|fold)(?:ing)?)+"
    r"|тест\w*|テスト\w*|测试\w*|測試\w*"
)
_TRAINING_TOKEN = re.compile(r"(?i)(?<![a-z])train(?!ee|er|ed)")
_HELD_OUT_PHRASE = re.compile(r"(?i)(?<![a-z])(?:h[eo]ld.?out|test(?:ing)?[ _-](?:set|cohort|split))(?![a-z])")


def parse_role(text: str) -> Role | None:
    """Return the role that `text` names, such as `Test set` or `hold-out`, or None."""
    return _ROLES.get(_NOUN_SUFFIX.sub("", re.sub(r"[\W_]", "", text.casefold())))


def is_split_header(header: str) -> bool:
    """Whether a column's header or a sheet's title mentions a split or a fold."""
    return _SPLIT_HEADER.search(header) is not None


def has_split_values(values: Collection[str]) -> bool:
    """Whether a column with these distinct values may assign cases to splits or folds."""
    letters = {_NOUN_SUFFIX.sub("", re.sub(r"[\W\d_]", "", value.casefold())) for value in values}
    if any(map(_SPLIT_VALUE.fullmatch, letters)) or letters >= {"tr", "ts"}:
        return True
    if any(map(_HELD_OUT_PHRASE.search, values)):
        return True
    return len(values) > 1 and any(map(_TRAINING_TOKEN.search, values))
