"""A comparison's findings, in plain sentences. None claims more than an interval shows."""

from collections.abc import Sequence

from mdl_tools.correlation import LEAST_SETTINGS, Correlation
from mdl_tools.effects import Effect
from spectrum_core.records import Run
from spectrum_studies.interventions import Contrast, Intervention
from spectrum_studies.measures import PATTERN_CODE, PATTERN_COUNT, TRAIN_ERROR, labels_of
from spectrum_studies.relations import Outcome, Relation, by_setting, distinct_outcomes, relate
from spectrum_studies.results import ComparisonResult

FITTED_ERROR = 0.1  # a run with a smaller training error has fitted its training set
POINTS = 100  # in a share of 1


def shown(correlation: Correlation) -> str:
    if correlation.tau is None:
        return "none"
    return f"{correlation.tau:+.2f} [{correlation.low:+.2f}, {correlation.high:+.2f}]"


def in_points(effect: Effect) -> str:
    return "{:+z.2f} [{:+z.2f}, {:+z.2f}]".format(*(POINTS * value for value in effect.additive))


def in_own_units(effect: Effect) -> str:
    if effect.scale == "ratio":
        return f"×{effect.estimate:.3g} [{effect.low:.3g}, {effect.high:.3g}]"
    return f"{effect.estimate:+z.3g} [{effect.low:+z.3g}, {effect.high:+z.3g}]"


def in_words(outcome: Outcome) -> str:
    return outcome.replace("_", " ")


def comparison_verdict(result: ComparisonResult, factor: str | None) -> list[str]:
    """First what the intervention `factor` shows, then whether factors cancel, and then the correlations."""
    sentences = verdict(result.runs, result.correlations)
    if not (key := result.measure):
        return sentences
    name = result.labels[key].name
    cancelling = factors_that_cancel(result.correlations[key], result.effects, key, name)
    if result.intervention:
        return [*causal_verdict(result.intervention, name), *cancelling, *sentences]
    return [*cancelling, *sentences, no_intervention(factor, name)]


def verdict(runs: Sequence[Run], relations: dict[str, Relation]) -> list[str]:
    """Do fewer patterns mean better generalization, and which measure follows the gap best?"""
    settings = len(by_setting(runs))
    if settings < LEAST_SETTINGS:
        return [
            f"Too few runs for a τ: it takes {LEAST_SETTINGS} settings, not counting seeds, and these have {settings}."
        ]
    if PATTERN_COUNT not in relations:
        return [_best_measure(runs, relations), *_by_the_scores(runs, relations)]
    count = relations[PATTERN_COUNT]
    return [
        *(_count_and(outcome, count) for outcome in distinct_outcomes(runs)),
        *_contrary_options(count),
        _best_measure(runs, relations),
        *_by_the_scores(runs, relations),
        *_without_underfitting(runs),
        *_without_degenerate_counts(runs),
    ]


def _count_and(outcome: Outcome, count: Relation) -> str:
    words, taus = in_words(outcome), count.taus(outcome)
    tau, at_equal_beta = f"τ = {shown(taus.overall)}", f"τ = {shown(taus.at_equal_beta)} at equal β"
    evidence = f"{tau}, and {at_equal_beta}" if count.has_beta else tau
    return {
        "too few": f"No τ with the {words}: it or the pattern count is the same in every run.",
        "none": f"No relation is shown between the pattern count and the {words}: {tau}.",
        "beta": f"The pattern count moves with the {words} ({tau}), but β may account for that: {at_equal_beta}.",
        "unchecked": f"The pattern count moves with the {words} ({tau}), but these runs cannot tell that from "
        "the effect of β. Add settings that share a β.",
        "rises": f"Fewer patterns go with a smaller {words}: {evidence}.",
        "falls": f"Fewer patterns go with a larger {words}: {evidence}.",
    }[count.finding(outcome)]


def _contrary_options(count: Relation) -> list[str]:
    sign = count.gap.sign
    contrary = [name for name, own in count.gap_within_option.items() if own.tau is not None and own.tau * sign <= 0]
    if not (sign and contrary):
        return []
    return [f"The relation with the gap vanishes or reverses where only this varies: {', '.join(contrary)}."]


def _best_measure(runs: Sequence[Run], relations: dict[str, Relation]) -> str:
    """The largest |τ| with the gap wins, but only if its interval leaves out 0."""
    strengths = {key: abs(relation.gap.tau) for key, relation in relations.items() if relation.gap.tau is not None}
    if not strengths:
        return "No measure has a τ with the gap: too few settings have it, or it or the gap never changes."
    best = max(strengths, key=lambda key: (strengths[key], abs(relations[key].gap.sign)))
    tau = relations[best].gap
    if not tau.sign:
        return f"There is no winner among the measures: the strongest τ with the gap, {shown(tau)}, may be 0."
    return f"Of all measures, {labels_of(runs)[best].name} follows the gap most closely: τ = {shown(tau)}."


def _by_the_scores(runs: Sequence[Run], relations: dict[str, Relation]) -> list[str]:
    """With one factor, Ψ is the pooled τ again. The measure with the largest |Ψ| leads only if it is clearly not 0.

    Ψ skips an option under which the measure never changes, which flatters a measure such as β that only one moves.
    So the measures that have a ψ for the most options are the only ones to compete.
    """
    scored = {key: relation for key, relation in relations.items() if relation.granulated_tau.tau is not None}
    if all(len(relation.granulated_tau_by_option) < 2 for relation in scored.values()):
        return []
    labels = labels_of(runs)

    def scores(key: str) -> str:
        errors = scored[key].sign_error
        text = f"Ψ = {shown(scored[key].granulated_tau)}"
        return text if errors.mean is None else f"{text}, and a mean sign error of {errors.mean:.2f}"

    def options_and_strength(key: str) -> tuple[int, float]:
        options = sum(psi.tau is not None for psi in scored[key].granulated_tau_by_option.values())
        return options, abs(scored[key].granulated_tau.tau or 0)

    best = max(scored, key=options_and_strength)
    lead = f"{labels[best].name} follows the gap best: {scores(best)}."
    if not scored[best].granulated_tau.sign:
        lead = "no measure is shown to follow the gap."
    count = f" The pattern count has {scores(PATTERN_COUNT)}." if PATTERN_COUNT in scored.keys() - {best} else ""
    return [f"Where one option changes at a time, {lead}{count}"]


def _without_underfitting(runs: Sequence[Run]) -> list[str]:
    fitted = [run for run in runs if run.measures.get(TRAIN_ERROR, 1) < FITTED_ERROR]
    if not LEAST_SETTINGS <= len(by_setting(fitted)) < len(by_setting(runs)):
        return []
    return [
        f"A run that underfits has a small gap whatever its patterns. Among the {len(fitted)} with a training "
        f"error under {FITTED_ERROR:.0%}, {_count_among(fitted)}."
    ]


def _without_degenerate_counts(runs: Sequence[Run]) -> list[str]:
    saturated, collapsed = sum(run.saturated for run in runs), sum(run.collapsed for run in runs)
    if not (saturated or collapsed):
        return []
    rest = _count_among([run for run in runs if not (run.saturated or run.collapsed)])
    return [f"Of {len(runs)} runs, {saturated} are saturated and {collapsed} collapsed. Without them, {rest}."]


def _count_among(runs: Sequence[Run]) -> str:
    count = relate(runs, only=PATTERN_COUNT).get(PATTERN_COUNT)
    gap, test_error = (count.gap, count.test_error) if count else (Correlation(), Correlation())
    return f"τ of the count is {shown(gap)} with the gap, and {shown(test_error)} with the test error"


def causal_verdict(found: Intervention, name: str) -> list[str]:
    """The conclusion with its evidence, and then how far the evidence goes. `name` is the measure's, in words."""
    subject = f"the {name}" if found.measure in (PATTERN_COUNT, PATTERN_CODE) else name
    moves = "follows" if found.contrast.direction(found.measure) > 0 else "moves against"
    headline = {
        "cause": f"A cause: the gap {moves} {subject}.",
        "reversed": f"Not the cause of its correlation: forcing {subject} moves the gap the opposite way.",
        "symptom": f"A symptom: {subject} can be moved, and the gap does not follow.",
        "neither": f"Neither a cause nor a proven symptom: {subject} can be moved without the gap, "
        "and no option clearly moves both.",
        "cannot tell": f"Cannot tell whether {subject} is a cause of the gap or a symptom.",
    }[found.conclusion]
    lead = f"{headline} {_effects(found.contrast, found.measure, subject)}."
    return [lead, " ".join(_reasons(found, subject)), _basis(found.contrast.gap)]


def _effects(contrast: Contrast, key: str, subject: str) -> str:
    changes = [f"{subject} by {in_own_units(contrast.measures[key])}"]
    if key == PATTERN_COUNT and PATTERN_CODE in contrast.measures:
        changes.append(f"the pattern code by {in_own_units(contrast.measures[PATTERN_CODE])} bits")
    return f"Taking {contrast.name} changes {', '.join(changes)}, and the gap by {in_points(contrast.gap)} points"


def _reasons(found: Intervention, subject: str) -> list[str]:
    contrast, reference = found.contrast, found.yardstick
    option, gap = contrast.option, contrast.gap
    if not contrast.measures[found.measure].sign:
        return [f"{option} is not shown to move {subject}, so it tests nothing. Push it further, or add seeds."]

    reasons = [f"The interval allows {_allowed(gap)}."]
    if reference:
        reasons.append(f"For scale: t{_effects(reference, found.measure, subject)[1:]}.")
    if gap.sign and found.guessed:
        reasons.append(
            f"The gap moves too, but {option} may move it in other ways. If it acts through {subject} alone, "
            "name it with --intervention."
        )
    elif gap.sign:
        direction = "smaller" if contrast.direction(found.measure) > 0 else "larger"
        reasons.append(f"Lowering {subject} makes the gap {direction}, if {option} acts through it alone.")
    elif found.conclusion == "cannot tell" and reference:
        reasons.append(f"Beside that, the interval is too wide, or the change in {subject} too small. Add seeds.")
    elif found.conclusion == "cannot tell":
        reasons.append("No other option is shown to move the gap, so there is nothing to judge that size against.")
    return reasons


def _allowed(gap: Effect) -> str:
    fall = f"a fall of up to {abs(POINTS * gap.low):.2f} points"
    rise = f"a rise of up to {abs(POINTS * gap.high):.2f} points"
    allowed = {-1: fall, 0: f"{fall}, or {rise},", 1: rise}[gap.sign]
    return f"{allowed} in the gap"


def _basis(effect: Effect) -> str:
    pairs = f"These are estimates with 95% intervals, from {effect.pairs} pairs of runs that share a seed."
    if effect.independent == "seeds":
        return f"{pairs} The intervals take only whole seeds as independent, and the test set as fixed."
    return f"{pairs} With one seed, the intervals take the settings as independent, and may be too narrow."


def no_intervention(factor: str | None, name: str) -> str:
    if factor:
        why = f"fewer than two pairs of runs with {name} share a seed and differ in {factor} alone"
    else:
        why = f"no option is shown to move {name} in pairs of runs that share a seed"
    return f"These runs cannot tell a cause from a symptom: {why}."


def factors_that_cancel(relation: Relation, contrasts: Sequence[Contrast], key: str, name: str) -> list[str]:
    """Said where one option clearly moves the measure with the gap, and another against it.

    The evidence for an option is its ψ's interval or, where that holds 0, the intervals of its paired effects.
    """
    by_direction: dict[int, list[str]] = {1: [], -1: []}
    for option, psi in relation.granulated_tau_by_option.items():
        paired = {contrast.direction(key) for contrast in contrasts if contrast.option == option}
        direction = psi.sign or sum(paired)  # contrasts that disagree add up to 0
        if direction and psi.tau is not None and psi.tau * direction > 0:
            by_direction[direction].append(f"{option} (ψ = {psi.tau:+.2f})")
    if not all(by_direction.values()):
        return []
    along, against = (", ".join(by_direction[direction]) for direction in (1, -1))
    pooled = "" if relation.gap.tau is None else f" The pooled τ, {shown(relation.gap)}, mixes the two."
    return [f"Factors cancel: {name} moves with the gap under {along}, and against it under {against}.{pooled}"]
