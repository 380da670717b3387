"""Folds for the estimator's own validation, in which no sample is judged by a copy of itself."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mvmiss.views.data import overlap
from mvmiss.views.data.groups import connect
from mvmiss.views.data.samples import Samples
from mvmiss.views.data.splits import assign_folds
from mvmiss.views.estimator.heads import learnable
from mvmiss.views.retrieval import nearest

LARGEST_CHAIN = 0.2  # of the samples; overlapping chips that chain further are cut into spatial blocks
BLOCK_SHARE = 0.1  # of the samples, in a block; smaller blocks would be all rim
FEWEST_INSIDE = 0.1  # of the samples; if fewer lie inside their blocks, those at the rims are judged too


@dataclass
class Grouping:
    groups: np.ndarray
    folds: np.ndarray
    judged: np.ndarray
    """False for a sample that overlaps one of another fold, and throughout where no fold can test a class."""
    note: str


def group(samples: Samples, y: np.ndarray, looks: dict[str, np.ndarray], seed: int) -> Grouping:
    """`looks` has unit vectors for each view's samples, by which likely copies are found."""
    pairs = np.vstack([np.zeros((0, 2), int), *(_overlaps(samples, view, own) for view, own in looks.items())])
    given = np.unique(samples.groups, return_inverse=True)[1]
    links = given[pairs]
    links = links[links[:, 0] != links[:, 1]]
    chains = connect(given.max() + 1, [(node, number) for number, link in enumerate(links) for node in link])
    blocks = _cut_into_blocks(chains, links, np.bincount(given))
    groups = np.unique(blocks[given], return_inverse=True)[1]
    parts = 10 if len(y) < 1500 else 5
    folds, judged = assign_folds(y, groups, parts, seed), np.ones(len(y), bool)

    words = [f"{len(y)} samples in {given.max() + 1} groups, as given or by identical images."]
    if len(links):
        joined = np.isin(given, links).sum()
        words.append(f"{joined} overlap or nearly copy another group's, which leaves {len(set(chains))} groups.")
    if len(set(blocks)) > len(set(chains)):
        judged[pairs[folds[pairs[:, 0]] != folds[pairs[:, 1]]]] = False
        judged |= judged.mean() < FEWEST_INSIDE
        words.append(
            f"They chain across a scene, so they were cut into {groups.max() + 1} spatial blocks, and "
            f"{judged.sum()} samples inside those are scored."
        )
    if not learnable(y, folds).any():
        folds, judged = assign_folds(y, np.arange(len(y)), parts, seed), np.zeros(len(y), bool)
        words.append(
            "Each class lies in a single group, so none can be tested and there are no scores. Give groups that stand "
            "for places or objects, several to a class."
        )
    return Grouping(groups, folds, judged, " ".join(words))


def _overlaps(samples: Samples, view: str, looks: np.ndarray) -> np.ndarray:
    rows, facts = np.array(list(samples.pictures[view])), [one.facts for one in samples.pictures[view].values()]
    if not facts[0].side:
        return np.zeros((0, 2), int)
    digests = np.unique([one.digest for one in facts], return_inverse=True)[1]
    candidates = nearest(looks, looks, overlap.CANDIDATES, (digests, digests))[0]
    pairs = overlap.by_pixels([one.thumbnail for one in facts], candidates)
    pairs = pairs[digests[pairs[:, 0]] != digests[pairs[:, 1]]]  # identical ones are grouped, or are placeholders
    return rows[np.vstack([pairs, overlap.by_footprints([one.footprint for one in facts])])]


def _cut_into_blocks(chains: np.ndarray, links: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each long chain is shared out among centres that lie as many links apart as can be."""
    graph = sparse.csr_array((np.ones(len(links), bool), tuple(links.T.astype(np.int32))), (len(chains),) * 2)
    blocks = chains.copy()
    for chain in np.flatnonzero(np.bincount(chains, sizes) > LARGEST_CHAIN * sizes.sum()):
        members = np.flatnonzero(chains == chain)
        steps = [sparse.csgraph.shortest_path(graph, directed=False, unweighted=True, indices=members[0])[members]]
        if steps[0].max() < 3:  # copies of one image, and no scene
            continue
        for _ in range(round(sizes[members].sum() / sizes.sum() / BLOCK_SHARE) - 1):
            centre = members[np.min(steps, 0).argmax()]
            steps.append(sparse.csgraph.shortest_path(graph, directed=False, unweighted=True, indices=centre)[members])
        blocks[members] = blocks.max() + 1 + np.argmin(steps, 0)
    return blocks
