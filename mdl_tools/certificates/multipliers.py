"""A tight G for a network, from one multiplier for each unit that bends: the condition of LipSDP.

A unit with slopes in c ± ρ has Δh = c Δx + ρe, for some e with |e| ≤ |Δx|. Every Δx_i, and the output's
difference y, is then linear in v = (δ, e). For any multipliers λ ≥ 0,

    ‖y‖² ≤ ‖y‖² + Σ λ_i (Δx_i² - e_i²) = vᵀKv - eᵀΛe,    with K = M + Σ λ_i x_i x_iᵀ.

Where Λ ≻ K_ee, the right side's maximum over e is δᵀGδ, with

    G = K_δδ + K_δe (Λ - K_ee)⁻¹ K_eδ.

Every such λ is sound, so the tuning needs no trust: `Sectors.gram` checks the last one.
"""

import contextlib
from dataclasses import dataclass

import torch
from torch import Tensor

from mdl_tools.certificates.network import Network
from mdl_tools.observer import SILENT, Observer

CLEARANCE = 1e-8  # Λ must exceed K_ee by this share of itself, which is far more than rounding
GAP = 0.002  # the tuning stops within about this share of the least squared deviation
MAX_STEPS = 60
LEAST_CENTRING = 0.15  # a step aims to leave at least this share of the gap
SHORTENING = 0.8  # of a step that would leave the positive definite matrices, and of its distance from their edge


@dataclass(frozen=True)
class Sectors:
    """A network on its box, in the variables v = (δ, e)."""

    dims: int  # n
    inputs: Tensor  # [variables, units]: column i is x_i, with Δx_i = x_i · v
    output_gram: Tensor  # M, with ‖y‖² = vᵀMv
    blocks: list[slice]  # each layer's e among the variables

    @classmethod
    def of(cls, network: Network) -> "Sectors":
        dims = len(network.reach)
        # The network's variables in terms of v, one column each. It grows by a row for each unit that bends.
        basis = torch.eye(dims, dtype=torch.float64)
        columns, blocks = [], []
        for layer, interval in zip(network.layers, network.intervals(), strict=True):
            slopes = layer.curve.samples(*interval)[2].flatten(1)
            least, most = slopes.aminmax(dim=0)
            if layer is network.layers[-1] and _is_output(network.output_gram, layer.variables):
                least = most = most.maximum(-least)  # each output at its steepest is the worst case
            inputs, bends = basis @ layer.weights, most > least
            own = torch.diag((most - least) / 2)[bends]
            blocks.append(slice(len(basis), len(basis) + len(own)))
            columns.append(inputs[:, bends])
            basis = torch.block_diag(basis, own)
            basis[: len(inputs), layer.variables] = inputs * (least + most) / 2
        padded = [torch.nn.functional.pad(column, (0, 0, 0, len(basis) - len(column))) for column in columns]
        blocks = [block for block in blocks if block.stop > block.start]
        return cls(dims, torch.cat(padded, dim=1), basis @ network.output_gram @ basis.T, blocks)

    def form(self, multipliers: Tensor) -> Tensor:
        """K = M + Σ λ_i x_i x_iᵀ."""
        return self.output_gram + (self.inputs * multipliers) @ self.inputs.T

    def slack(self, diagonal: Tensor) -> Tensor:
        """N = diag(D, Λ) - K, for D and λ side by side."""
        return torch.diag(diagonal) - self.form(diagonal[self.dims :])

    def gram(self, multipliers: Tensor) -> Tensor | None:
        """G, or None where these multipliers prove nothing."""
        form, n = self.form(multipliers), self.dims
        factor, failed = torch.linalg.cholesky_ex(torch.diag(multipliers * (1 - CLEARANCE)) - form[n:, n:])
        if failed or not (multipliers > 0).all():
            return None
        half = torch.linalg.solve_triangular(factor, form[n:, :n], upper=False)
        gram = form[:n, :n] + half.T @ half
        return gram if gram.isfinite().all() else None


def _is_output(output_gram: Tensor, variables: slice) -> bool:
    """Whether the decoder's output is these variables alone, each scaled on its own."""
    return bool(output_gram.count_nonzero() == output_gram.diagonal()[variables].count_nonzero())


def tune(sectors: Sectors, most_steps: int = MAX_STEPS, observer: Observer = SILENT) -> Tensor | None:
    """G for tuned multipliers, or None where float64 cannot find any.

    A diagonal D ⪰ G exists exactly when N = diag(D, Λ) - K ⪰ 0. So we solve the semidefinite program

        minimize Σ w_k D_k over D and λ, subject to N ⪰ 0

    by a primal-dual interior-point method. N stays positive definite, so it can stop at any step. The
    weights w_k follow 1 / nD_k, which minimizes Σ ln D_k, and so the bits of a fine grid at any tolerance.
    """
    n = sectors.dims
    if not sectors.blocks:
        return sectors.output_gram
    steps, best = min(most_steps, MAX_STEPS), None
    with contextlib.suppress(torch.linalg.LinAlgError):  # rounding ends the tuning early
        best = diagonal = _feasible_start(sectors)
        dual = torch.cholesky_inverse(torch.linalg.cholesky(sectors.slack(diagonal))) / len(diagonal)
        length = 0.5
        for step in range(steps):
            diagonal, dual, length = _step(sectors, diagonal, dual, centring=max(LEAST_CENTRING, 1 - length))
            best = min(best, diagonal, key=lambda d: float(_floored(d[:n]).log().sum()))
            if (sectors.slack(diagonal) * dual).sum() < GAP:
                break
            observer.advance(step + 1, steps, {})
    return None if best is None else sectors.gram(best[n:])


def _floored(values: Tensor) -> Tensor:
    """Kept off 0, where a dimension or a unit that moves nothing would put them."""
    return values + 1e-10 * values.max() + 1e-100


def _feasible_start(sectors: Sectors) -> Tensor:
    """(D, λ) with N ≻ 0. From the last layer to the first, as in ECLipsE, Λ is twice the least that would do."""
    form, n = sectors.output_gram, sectors.dims
    found = []
    for block in [*reversed(sectors.blocks), slice(0, n)]:
        own, across, earlier = form[block, block], form[: block.start, block], slice(block.start)
        shape = _floored(own.diagonal())
        if block.start:  # a multiplier pays for its unit's input, and is paid by its output
            inputs = sectors.inputs[earlier, block.start - n : block.stop - n]
            shape = (shape / _floored(inputs.square().sum(0))).sqrt()
        root = shape.rsqrt()
        largest = torch.linalg.eigvalsh(own * root * root[:, None])[-1]
        found.append(2 * shape * largest.clamp(min=1e-30))
        if block.start:
            passed_on = across @ torch.linalg.solve(torch.diag(found[-1]) - own, across.T)
            form = form[earlier, earlier] + passed_on + (inputs * found[-1]) @ inputs.T
    return torch.cat(found[::-1])


def _step(sectors: Sectors, diagonal: Tensor, dual: Tensor, centring: float) -> tuple[Tensor, Tensor, float]:
    """Newton's step for (D, λ) and the dual matrix Z towards NZ = μI, in the form known as HKM; and its length.

    N's derivative in its i-th variable is A_i = u_i u_iᵀ - x_i x_iᵀ, with the unit vector u_i, and x_i = 0
    for D. The dual constraints are tr(A_i Z) = w_i for D, and 0 for λ.
    """
    n, inputs, slack = sectors.dims, sectors.inputs, sectors.slack(diagonal)
    target = centring * (slack * dual).sum() / len(diagonal)  # μ
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(slack))
    inverse_inputs, dual_inputs = inverse @ inputs, dual @ inputs
    between_inputs = inputs.T @ inverse_inputs

    system = inverse * dual  # entry (i, j) becomes tr(A_i N⁻¹ A_j Z)
    mixed = inverse_inputs * dual_inputs
    system[:, n:] -= mixed
    system[n:] -= mixed.T
    system[n:, n:] += between_inputs * (inputs.T @ dual_inputs)
    weights = 1 / (n * _floored(diagonal[:n]))
    right_side = target * inverse.diagonal() - torch.cat([weights, target * between_inputs.diagonal()])
    direction = torch.cholesky_solve(right_side[:, None], torch.linalg.cholesky(system))[:, 0]

    slack_change = torch.diag(direction) - (inputs * direction[n:]) @ inputs.T
    response = (inverse * direction) @ dual - (inverse_inputs * direction[n:]) @ dual_inputs.T  # N⁻¹ ΔN Z
    dual_change = target * inverse - dual - (response + response.T) / 2
    length, dual_length = _safe_length(slack, slack_change), _safe_length(dual, dual_change)
    return diagonal + length * direction, dual + dual_length * dual_change, min(length, dual_length)


def _safe_length(matrix: Tensor, change: Tensor) -> float:
    """A share of `change`, at most all of it, that leaves `matrix` well inside the positive definite ones."""
    for length in (SHORTENING**tries for tries in range(40)):
        if not torch.linalg.cholesky_ex(matrix + length / SHORTENING * change).info:
            return length
    raise torch.linalg.LinAlgError("no step keeps the matrix positive definite")
