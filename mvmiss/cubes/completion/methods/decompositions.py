"""TensorLy's masked Tucker and CP decompositions, as peers. Both start from the band means.

TensorLy is imported on use, so that the other methods do not wait for it.
"""

import numpy as np

from mvmiss.cubes.completion.methods.solution import Solution


def _prepare(cube: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    mean = np.nanmean(cube, (0, 1))
    return np.nan_to_num(cube - mean), (~np.isnan(cube)).astype(np.float32), mean


def masked_tucker(
    cube: np.ndarray,
    seed: int = 0,
    *,
    rank: int | tuple[int, int, int] = (30, 30, 4),
    tol: float = 1e-6,
    max_iter: int = 200,
) -> Solution:
    """X ≈ G ×₁ U₁ ×₂ U₂ ×₃ U₃ by orthogonal iteration, with missing entries refilled at each step (Tucker 1966)."""
    from tensorly import tucker_to_tensor
    from tensorly.decomposition import tucker

    data, mask, mean = _prepare(cube)
    ranks = [min(int(r), max(1, n // 2)) for r, n in zip(np.broadcast_to(rank, 3), cube.shape, strict=True)]
    model, errors = tucker(
        data,
        ranks,
        mask=mask,
        n_iter_max=max_iter,
        tol=tol,
        svd="randomized_svd",
        random_state=seed,
        return_errors=True,
    )
    return Solution(tucker_to_tensor(model) + mean, len(errors), len(errors) < max_iter, {"ranks": ranks})


def masked_cp(cube: np.ndarray, seed: int = 0, *, rank: int = 60, tol: float = 1e-6, max_iter: int = 200) -> Solution:
    """X ≈ Σᵣ aᵣ ∘ bᵣ ∘ cᵣ by alternating least squares, with missing entries refilled at each step (Harshman 1970)."""
    from tensorly import cp_to_tensor
    from tensorly.decomposition import parafac

    data, mask, mean = _prepare(cube)
    rank = min(rank, max(1, min(cube.shape[:2]) // 2))
    model, errors = parafac(
        data,
        rank,
        mask=mask,
        n_iter_max=max_iter,
        tol=tol,
        init="random",
        random_state=seed,
        return_errors=True,
        l2_reg=1e-6,
    )
    return Solution(cp_to_tensor(model) + mean, len(errors), len(errors) < max_iter, {"rank": rank})
