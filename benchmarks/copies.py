"""What the search for near copies finds, and what it costs: python benchmarks/copies.py DATA [DATA ...].

For each data set, the first 20,000 training samples are the originals. It counts how many of up to 40,000 other
samples are taken for copies, and then how many of 1,000 altered originals are.
"""

import argparse
import time
from collections.abc import Callable

import torch
from torch import Tensor

from spectrum_core.data import Split, as_dataset, as_float
from spectrum_core.matching.copies import NEW, Identified, copies_of, digests

ORIGINALS, OTHERS, ALTERED = 20_000, 40_000, 1_000
CHANGES: dict[str, Callable[[Tensor], Tensor]] = {
    "float16": lambda x: x.half().float(),
    "noise of 1%": lambda x: x + 0.01 * x.std(0) * torch.randn_like(x),
    "noise of 10%": lambda x: x + 0.1 * x.std(0) * torch.randn_like(x),
    "noise of 30%": lambda x: x + 0.3 * x.std(0) * torch.randn_like(x),
}


def identified(samples: Split) -> Identified:
    return Identified(samples, digests(samples.views), torch.full((len(samples),), NEW))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    header = ["data", "originals", "others", "CPU seconds", "taken for copies", "exact", *CHANGES]
    print("|", " | ".join(header), "|\n" + "| --- " * len(header) + "|")
    for name in parser.parse_args().data:
        dataset = as_dataset(name).with_test_split()
        whole, count = dataset.train.followed_by(dataset.held_out), min(ORIGINALS, len(dataset.train))
        rows, start = torch.arange(len(whole)), time.process_time()
        originals, others = identified(whole[rows[:count]]), identified(whole[rows[count : count + OTHERS]])
        flagged = int(copies_of(others, originals, len(dataset.classes)).sum())
        seconds, exact = time.process_time() - start, int(torch.isin(others.digests, originals.digests).sum())
        found = []
        for change in CHANGES.values():
            altered = Split(tuple(change(as_float(view[:ALTERED])) for view in originals.samples.views), None)
            found.append(f"{copies_of(identified(altered), originals, len(dataset.classes)).double().mean():.1%}")
        cells = [name, f"{count:,}", f"{len(others):,}", f"{seconds:.1f}", str(flagged), str(exact), *found]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
