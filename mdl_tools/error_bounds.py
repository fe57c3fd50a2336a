"""Upper bounds on a predictor's true error, from its mistakes on n samples. docs/certify.md has the proofs."""

import math

import numpy as np
import scipy  # its submodules load on first use, which keeps start-up short
from torch import Tensor

from mdl_tools.errors import require
from mdl_tools.intervals import as_tensor

ROOT_TOLERANCE = 1e-13  # a root is found to within this, and is then raised by it, so that it stays a bound
SHARES_PART = 0.5  # of δ: what the bounds on the classes' shares may take, where the samples were chosen by class
BY_CHANCE = 1e-3  # how often two sets from one source are taken to differ in their classes' shares

Values = Tensor | np.ndarray


def require_delta(delta: float) -> None:
    require(0 < delta < 1, f"delta must be above 0 and under 1, got {delta}")


def bernoulli_kl(q: float, p: float) -> float:
    """kl(q ‖ p) = q ln(q / p) + (1 - q) ln((1 - q) / (1 - p)), in nats."""
    return float(scipy.special.rel_entr(q, p) + scipy.special.rel_entr(1 - q, 1 - p))


def largest_within_kl(observed: float, nats: float) -> float:
    """The largest e with kl(observed ‖ e) ≤ nats."""
    nearly_one = math.nextafter(1, 0)
    if observed >= nearly_one or bernoulli_kl(observed, nearly_one) <= nats:
        return 1.0
    root = scipy.optimize.brentq(lambda e: bernoulli_kl(observed, e) - nats, observed, nearly_one, xtol=ROOT_TOLERANCE)
    return min(1.0, root + 2 * ROOT_TOLERANCE)


def clopper_pearson(events: int | np.ndarray, n: int, delta: float) -> np.ndarray:
    """The largest e at which n draws give so few `events` with probability δ: a one-sided upper bound."""
    return np.where(events < n, 1 - scipy.special.betaincinv(n - events, events + 1, delta), 1.0)


def shares_differ(first: Tensor, second: Tensor) -> bool:
    """Whether two sets' class counts [C] are too unlike for draws from one source, by Pearson's χ² test."""
    table = np.stack([first.cpu().numpy(), second.cpu().numpy()])
    table = table[:, table.any(0)]
    return table.shape[1] > 1 and bool(scipy.stats.chi2_contingency(table).pvalue < BY_CHANCE)


class Draws:
    """How n labelled samples were drawn, and so what their mistakes prove with probability 1 - δ.

    By default they are independent draws. With `class_counts`, they were chosen from a pool of N independent draws
    by a rule that read the labels and nothing else, as a stratified split does. The predictor may then depend on
    all N labels, and on the samples that were not chosen.

    Given those labels the n samples are still independent, so their mistakes bound Σ q_c e_c, where q_c is class c's
    share among them and e_c the predictor's error on it. The true error is Σ p_c e_c, and the pool bounds each p_c.

    Arguments:
        labels: [n], from 0 to C - 1.
        classes: C.
        delta: δ.
        class_counts: [C], the size of each class in the pool.
    """

    def __init__(self, labels: Values, classes: int, delta: float, class_counts: Values | None = None) -> None:
        self.labels = as_tensor(labels, "labels").cpu()
        require_delta(delta)
        require(
            self.labels.ndim == 1 and len(self.labels) and not self.labels.is_floating_point(),
            f"need a class number for each of n ≥ 1 samples, got {list(self.labels.shape)} of {self.labels.dtype}",
        )
        self.labels, self.n = self.labels.long(), len(self.labels)
        require(0 <= self.labels.min() <= self.labels.max() < classes, f"labels must be from 0 to {classes - 1}")
        self.shares = self.labels.bincount(minlength=classes).numpy() / self.n  # q
        self.largest_shares: np.ndarray | None = None  # upper bounds on p, which hold together
        self.delta = delta  # what is left for the mistakes
        if class_counts is not None:
            counts = as_tensor(class_counts, "class_counts").cpu().numpy()
            require(
                counts.shape == (classes,) and (counts >= 0).all() and (counts % 1 == 0).all() and counts.any(),
                f"class_counts must be {classes} whole numbers, one for each class",
            )
            self.largest_shares = clopper_pearson(counts, int(counts.sum()), SHARES_PART * delta / classes)
            self.delta = (1 - SHARES_PART) * delta

    def bound_for_any(self, mistakes: int, log_predictors: float) -> float:
        """For a predictor that the samples chose out of H fixed ones: kl(ê ‖ e) ≤ (ln H + ln(1/δ)) / n."""
        nats = (log_predictors - math.log(self.delta)) / self.n
        return self._at_true_shares(largest_within_kl(mistakes / self.n, nats))

    def bound_for_one(self, mistakes: int) -> float:
        """Clopper-Pearson, for a predictor that was fixed without the samples."""
        bound = float(clopper_pearson(mistakes, self.n, self.delta))
        if self.largest_shares is not None:
            # For draws of unequal chances, the binomial's tail is an upper bound only from one under the mean.
            bound = max(bound, min(1.0, (mistakes + 1) / self.n))
        return self._at_true_shares(bound)

    def _at_true_shares(self, bound: float) -> float:
        """The largest Σ p_c e_c with Σ q_c e_c ≤ `bound`, each e_c in [0, 1], and each p_c at its upper bound.

        This is a fractional knapsack: the worst case puts its errors on the classes with the least q_c / p_c first.
        """
        if self.largest_shares is None:
            return bound
        order = np.argsort(self.shares / self.largest_shares)
        q, p = self.shares[order], self.largest_shares[order]
        spent_before = q.cumsum() - q
        errors = np.divide(bound - spent_before, q, out=np.ones_like(q), where=q > 0).clip(0, 1)
        return min(1.0, float(p @ errors))


def certify_predictions(
    predictions: Values, labels: Values, classes: int, *, delta: float = 0.05, class_counts: Values | None = None
) -> float:
    """The Clopper-Pearson upper bound on the true error of one predictor, which holds with probability 1 - δ.

    The n samples must have had no part in making or choosing the predictor. The arguments are those of `Draws`.
    """
    draws, given = Draws(labels, classes, delta, class_counts), as_tensor(predictions, "predictions").cpu()
    require(given.shape == (draws.n,), f"need a prediction for each of {draws.n} labels, got {list(given.shape)}")
    return draws.bound_for_one(int((given != draws.labels).sum()))
