"""Which arm is the control."""

import re
from collections.abc import Hashable, Sequence
from numbers import Number

import numpy as np

from meanwise._errors import InputError, Note, Option, Parameter, format_list

MAX_LISTED_ARMS = 20
# In order of priority. Each also counts as one word of a longer label, as in "control_group".
CONTROL_WORDS = ("control", "ctrl", "baseline", "holdout", "placebo")
# These count as a whole label, or as the word in which the labels differ ("old_page", "new_page").
CONTROL_LABELS = frozenset(
    [
        "old",
        "before",
        "pre",
        "off",
        "original",
        "untreated",
        "unexposed",
        "default",
        "current",
        "existing",
        "legacy",
        "champion",
        "incumbent",
        "reference",
        "standard",
        "disabled",
        "false",
        "no",
        "none",
        "without",
        "ctl",
        "cntrl",
        "sham",
    ]
)
TREATMENT_LABELS = frozenset(
    [
        "new",
        "after",
        "post",
        "on",
        "variant",
        "variation",
        "treatment",
        "treated",
        "treat",
        "test",
        "exposed",
        "experiment",
        "experimental",
        "challenger",
        "candidate",
        "enabled",
        "true",
        "yes",
        "with",
        "t",
    ]
)


def find_arm_index(arms: Sequence[Hashable], label: Hashable) -> int | None:
    """Return the index of `label`, or of the only arm that differs from it in case or type."""
    if not getattr(label, "shape", ()) and label in arms:
        return arms.index(label)
    texts, text = [*map(_normalize_label, arms)], _normalize_label(label)
    return texts.index(text) if texts.count(text) == 1 else None


def select_label(parameter: str, labels: list[Hashable], label: Hashable) -> int:
    """Return the index of `label`, which may be None if there is only one."""
    index = 0 if label is None and len(labels) == 1 else find_arm_index(labels, label)
    if index is None:
        raise InputError(
            Parameter(parameter), f" is {label!r}. Pass one of {format_list([*map(repr, labels)])}."
        )
    return index


def select_control(arms: Sequence[Hashable], control: Hashable) -> tuple[int, Note | None]:
    """Return the control's index among the sorted `arms`, and a warning if it is a guess."""
    listed = format_list([*map(repr, arms[:MAX_LISTED_ARMS])], MAX_LISTED_ARMS, len(arms))
    if len(arms) < 2:
        raise InputError(
            Parameter("by"), f" has only one arm, {listed}. A comparison needs two or more."
        )
    if control is not None:
        if (index := find_arm_index(arms, control)) is None:
            raise InputError(
                Parameter("control"),
                f" is {control!r}, but the arms are {listed}. Pass one of them.",
            )
        return index, None
    if (index := _infer_control(arms)) is not None:
        return index, None
    return 0, Note(
        "control_guessed",
        f"The labels {listed} do not show which arm is the control, so the first, {arms[0]!r}, is "
        "used. If that is wrong, the effects have the wrong sign. Name the control with ",
        Option("control"),
        ".",
    )


def _infer_control(arms: Sequence[Hashable]) -> int | None:
    if all(isinstance(arm, Number | np.bool_ | np.datetime64) for arm in arms):
        return 0
    texts = [*map(_normalize_label, arms)]
    if name := next((name for name in CONTROL_WORDS if name in texts), None):
        return texts.index(name)
    words = [_split_words(str(arm)) for arm in arms]
    shared = set.intersection(*map(set, words))
    distinct = [[word for word in label if word not in shared] for label in words]
    names = [" ".join(label) for label in distinct]
    candidate_sets = [
        [not set(label).isdisjoint(CONTROL_WORDS) and len(label) == 1 for label in distinct],
        [_starts_or_ends_with_control(label) for label in distinct],
        [name in CONTROL_LABELS for name in names],
        [not (label and label[0] in TREATMENT_LABELS) for label in distinct],
    ]
    for is_candidate in candidate_sets:
        if sum(is_candidate) == 1:
            return is_candidate.index(True)
        if any(is_candidate) and is_candidate is not candidate_sets[-1]:
            return None
    # A series, such as "A", "B" or "v1", "v2", starts with its control.
    if all(len(name) == 1 and name.isalpha() for name in names) and "a" in names:
        return names.index("a")
    if all(name.isdecimal() for name in names) and min(names, key=int) == names[0]:
        return 0
    return None


def _starts_or_ends_with_control(words: list[str]) -> bool:
    is_negated = not {"no", "non", "not"}.isdisjoint(words)
    return (
        bool(words) and not is_negated and (words[0] in CONTROL_WORDS or words[-1] in CONTROL_WORDS)
    )


def _split_words(text: str) -> list[str]:
    """Split at punctuation, at changes of case, and between letters and digits."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


def _normalize_label(label: Hashable) -> str:
    return str(label).strip().casefold()
