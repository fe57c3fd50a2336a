"""Embeddings of labelled texts, as an .npz file that `--data` takes.

python benchmarks/texts.py docstrings --out text-docstrings.npz
python benchmarks/texts.py wordnet --out text-wordnet.npz

docstrings: the first paragraphs of the docstrings in eight installed Python packages. The label is the package.
wordnet: definitions of nouns in WordNet 3.0 (Princeton University), from Debian's package wordnet-base. The label is
the category in which WordNet's lexicographers filed the noun.

Every class has as many texts, and no text occurs twice. An embedding has 384 values and length 1.
This needs `pip install sentence-transformers sympy statsmodels`, and downloads the model from huggingface.co.
"""

import argparse
import ast
import importlib.util
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = "matplotlib", "networkx", "pandas", "scipy", "sklearn", "statsmodels", "sympy", "torch"
NOUNS = Path("/usr/share/wordnet/data.noun")
# The ten largest of WordNet's categories of nouns, by their numbers.
CATEGORIES = {
    "04": "act",
    "05": "animal",
    "06": "artifact",
    "07": "attribute",
    "10": "communication",
    "15": "location",
    "18": "person",
    "20": "plant",
    "26": "state",
    "27": "substance",
}
TEXTS, HELD_OUT_EVERY = 5000, 5
LEAST_WORDS, MOST_WORDS = 6, 60


def docstrings() -> Iterator[tuple[str, str]]:
    for package in PACKAGES:
        root = Path(importlib.util.find_spec(package).origin).parent
        for file in sorted(root.rglob("*.py")):
            if any(part.startswith("test") for part in file.relative_to(root).parts):
                continue
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.FunctionDef | ast.ClassDef) and (docstring := ast.get_docstring(node)):
                    yield docstring.split("\n\n")[0], package


def wordnet() -> Iterator[tuple[str, str]]:
    for line in NOUNS.read_text().splitlines():
        fields, _, gloss = line.partition(" | ")
        if gloss and (category := CATEGORIES.get(fields.split()[1])):
            yield gloss.split('; "')[0], category  # without the examples of its use


def balanced(labelled: Iterator[tuple[str, str]]) -> list[tuple[str, str]]:
    """As many distinct texts of each class, in a seeded order."""
    label_of = {" ".join(text.split()[:MOST_WORDS]): label for text, label in labelled}
    pairs = [pair for pair in label_of.items() if len(pair[0].split()) >= LEAST_WORDS]
    classes, chance = sorted(set(label_of.values())), random.Random(0)
    chosen = []
    for label in classes:
        chosen += chance.sample([pair for pair in pairs if pair[1] == label], TEXTS // len(classes))
    chance.shuffle(chosen)
    return chosen


def main() -> None:
    sources = {"docstrings": docstrings, "wordnet": wordnet}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", choices=sources)
    parser.add_argument("--out", required=True)
    options = parser.parse_args()
    texts, labels = map(np.array, zip(*balanced(sources[options.source]()), strict=True))
    embeddings = SentenceTransformer(MODEL).encode(texts.tolist(), normalize_embeddings=True)
    held_out = np.arange(len(texts)) % HELD_OUT_EVERY == 0
    arrays = {
        f"{key}_{split}": values[rows]
        for key, values in (("x", embeddings), ("y", labels), ("names", texts))
        for split, rows in (("train", ~held_out), ("test", held_out))
    }
    np.savez(options.out, **arrays)


if __name__ == "__main__":
    main()
