"""The fields of a classifier's report, which are also its JSON."""

from dataclasses import dataclass, field

from torch import Tensor

from mdl_tools.patterns import Patterns, PatternSummary
from multiview.attention import Attended, Attention
from multiview.bounds import Bounds
from multiview.common_patterns import CommonPatterns, ListedPattern
from multiview.encoded_run import Accuracy
from multiview.mdl import MDL

STUCK_RATE = 0.95  # a dimension that spikes in this share of the samples tells next to nothing by its gate


@dataclass(frozen=True)
class ViewReport:
    """The two accuracies are on the test set, from the same head. Each is None where no sample is left for it."""

    name: str
    patterns: PatternSummary  # of the training samples that have the view
    accuracy_without: float | None = None  # over the samples that have another view
    accuracy_alone: float | None = None  # over the samples that have this view
    train_absent: float = 0.0  # the share of the samples that lack it
    test_absent: float = 0.0
    attention: Attention | None = None  # under gpm and marginal
    used_dims: int = 0  # those that spike in any training sample
    stuck_dims: int = 0  # those that spike in `STUCK_RATE` of the training samples that have the view, or more


@dataclass(frozen=True)
class Evidence:
    """What the pages draw on. It is no part of the JSON."""

    spiking: Tensor  # bool [N, K, d], of μ on the training set. An absent view does not spike
    labels: Tensor
    examples: list[Tensor]  # for each view
    history: list[dict[str, float]]
    attended: Attended | None
    joint: Patterns
    typical: list[list[Tensor]]  # for each of the commonest patterns, its typical samples in each view


@dataclass(frozen=True)
class ClassifierResult:
    path: str
    samples: int
    classes: tuple[str, ...]  # their names
    accuracy: Accuracy
    gap: float  # the training accuracy less the test accuracy
    patterns: PatternSummary
    views: list[ViewReport]
    mdl_nats: MDL  # over the 2n samples of `bounds`
    bounds: Bounds
    distinct_components: float | None  # of the prior in training, for each class and view
    latent_norm: float  # the mean of ‖μ‖ over the training samples
    weight_norm: float  # of the encoders and the head
    notes: tuple[str, ...]
    evidence: Evidence = field(repr=False, metadata={"json": False})
    kind: str = "classifier"
    version: int = 1
    test_samples: int | None = None
    own_encoders: tuple[str, ...] = ()  # what the user's were given as, one for each view that has one
    copies: int = 0  # the held-out samples that copy a training sample, and so are no part of `test_samples`
    accuracy_with_copies: float | None = None  # it is fair only where equal samples recur by chance
    data_digest: str | None = None  # the same for reports on the same data
    common_patterns: CommonPatterns | None = None  # None where no held-out sample is new
    commonest_patterns: list[ListedPattern] = field(default_factory=list)

    @property
    def spiking(self) -> Tensor:
        """bool [N, K, d]: which dimensions of μ spike, for each sample that was trained on."""
        return self.evidence.spiking

    @property
    def labels(self) -> Tensor:
        """[N]: those samples' indices into `classes`."""
        return self.evidence.labels

    @property
    def nats_a_sample(self) -> float:
        """The joint MDL, for each of the 2n samples that it covers. Classifiers are ranked by it."""
        return self.mdl_nats.joint / (2 * self.bounds.n)
