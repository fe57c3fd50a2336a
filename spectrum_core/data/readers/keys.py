"""The names under which users keep their arrays, and which of them are read."""

import re
from collections.abc import Iterable

from mdl_tools.errors import listed, require
from spectrum_core.data.readers.request import view_key

WANTED = "x_train, and optionally y_train, x_test and y_test; or x_train_NAME and x_test_NAME for each view"
KEY = re.compile(r"x_(train|test|val)(_.+)?|y_(train|test|val)|classes", re.IGNORECASE)


def our_key(name: str) -> str | None:
    """`X_valid` is x_val, and MedMNIST's `train_images` is x_train. None for an array that is not ours."""
    key = re.sub(r"^(train|test|val)_images$", r"x_\1", name.lower())
    key = re.sub(r"^(train|test|val)_labels$", r"y_\1", key)
    key = re.sub(r"^([xy])_valid(ation)?(?=_|$)", r"\1_val", key)
    return key if KEY.fullmatch(key) else None


def choose_keys(
    names: Iterable[str], source: object, needed: str | tuple[str, ...], sources: tuple[str, ...] | None = None
) -> tuple[dict[str, str], list[str]]:
    """The user's name for each array that is read, and notes. `needed` is how some key must start."""
    names = list(names)
    ours = [(key, name) for name in names if (key := our_key(name))]
    require(
        any(key.startswith(needed) for key, _ in ours), f"{source} has the keys {listed(names)}; wanted are {WANTED}"
    )
    spelled_so = [(key, name) for key, name in ours if key == name.lower()]
    require(len(dict(spelled_so)) == len(spelled_so), f"{source} has keys that differ only in case")
    keys, notes = _with_one_held_out(dict(ours) | dict(spelled_so), prefers_labels="x_test" not in needed)
    return (_of_sources(keys, sources, source) if sources else keys), notes


def _with_one_held_out(keys: dict[str, str], prefers_labels: bool) -> tuple[dict[str, str], list[str]]:
    """The validation arrays become the test split where there is none, or where only they have labels."""
    test, validation = ([key for key in keys if key[1:].startswith(split)] for split in ("_test", "_val"))
    kept = {key: name for key, name in keys.items() if key not in validation}
    if not validation:
        return kept, []
    if test and not (prefers_labels and "y_val" in keys and "y_test" not in keys):
        return kept, [f"Left out {listed(keys[key] for key in validation)}, since the data has a test split."]
    kept = {key: name for key, name in kept.items() if key not in test}
    kept |= {key.replace("_val", "_test", 1): keys[key] for key in validation}
    note = f"Held out {listed(keys[key] for key in validation)} as the test split."
    return kept, [note + (f" Left out {listed(keys[key] for key in test)}, for want of labels." if test else "")]


def _of_sources(keys: dict[str, str], sources: tuple[str, ...], source: object) -> dict[str, str]:
    views = dict.fromkeys(key.split("_", 2)[2] for key in keys if key.count("_") > 1)
    chosen = {key: name for key, name in keys.items() if not key.startswith("x_")}
    for view in map(str.lower, sources):
        require(view in views, f"{source} has no view {view}; its named views are {listed(views)}")
        for split in ("train", "test"):
            if f"x_{split}_{view}" in keys:
                chosen[view_key(split, view, len(sources))] = keys[f"x_{split}_{view}"]
    return chosen
