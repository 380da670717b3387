"""Generated inputs, to which nothing was tuned, and the real ones under DATA."""

import os
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage, spatial

import mvmiss
from mvmiss.cubes.cube import Metadata
from mvmiss.cubes.io.write import writer
from mvmiss.cubes.masks import at_random, hide
from mvmiss.datasets.indian_pines import load_indian_pines

DATA = Path(os.environ["MVMISS_DATA"]) if os.environ.get("MVMISS_DATA") else None
_CUBES = {
    "Salinas-A": ("salinas_a/SalinasA_corrected.mat", None),
    "Jasper Ridge": ("jasper_ridge/jasperRidge2_R198.mat", None),
    "San Diego": ("sandiego/Sandiego.mat", None),
    "Cloth": ("cave_cloth/testMSI_2.mat", "Omsi"),
    "Toy": ("cave_toy", None),
    "Olinda": ("olinda/L7_ETMs.tif", None),
    "Chiapas": ("chiapas/LE70220491999322EDC01_stack.gtif", None),
    "Chiapas, cloudy": ("chiapas/LE70220492002106EDC00_stack.gtif", None),
}


def real_path(name: str) -> Path:
    return DATA / "cubes" / _CUBES[name][0]


def real_cube(name: str) -> np.ndarray:
    if name == "Indian Pines":
        return load_indian_pines().cube
    options = {"bands": "1-6", "mask": mvmiss.Mask(8, values=[2, 4])} if "Chiapas" in name else {}
    cube = mvmiss.read_cube(real_path(name), _CUBES[name][1], **options).values
    return cube.reshape(256, 2, 256, 2, -1).mean((1, 3)) if name == "Toy" else cube


class Farmland:
    """Fields of eight crops, each a textured mixture of ten materials, with sensor noise."""

    def __init__(self, side: int, bands: int = 200) -> None:
        rng = np.random.default_rng(side)
        centres = rng.uniform(0, side, (side**2 // 500, 2))
        fields = spatial.KDTree(centres).query(np.indices((side, side)).transpose(1, 2, 0), p=1)[1]
        crops = rng.integers(8, size=len(centres))
        texture = ndimage.gaussian_filter(rng.standard_normal((side, side, 10), np.float32), (1.5, 1.5, 0))
        self.labels, self.shape = crops[fields] + 1, (side, side, bands)
        self.shares = rng.dirichlet(np.full(10, 0.4), 8).astype(np.float32)[crops[fields]] * np.exp(texture)
        self.spectra = 2000 * np.exp(3 * ndimage.gaussian_filter1d(rng.normal(size=(10, bands)), 8), dtype=np.float32)

    def truth(self, rows: slice) -> np.ndarray:
        clean = self.shares[rows] @ self.spectra
        return clean + 30 * np.random.default_rng(rows.start or 0).standard_normal(clean.shape, np.float32)

    def strips(self) -> list[slice]:
        return [slice(top, min(top + 50, self.shape[0])) for top in range(0, self.shape[0], 50)]

    def write(self, path: Path, fill: float = 0.04) -> Path:
        with writer(path, self.shape, np.dtype("float32"), Metadata(), with_record=False) as write:
            for rows in self.strips():
                truth = self.truth(rows)
                write(rows, hide(truth, at_random(truth.shape, fill, rows.start)), None)
        return path


def write_views(root: Path, samples: int, side: int = 256) -> Path:
    """Two views of five classes, which differ in the grain and direction of their texture."""
    rng = np.random.default_rng(samples)
    for index in range(samples):
        label = index % 5
        for view, grain in (("air", (1 + label, 2)), ("ground", (2, 5 - label))):
            noise = ndimage.gaussian_filter(rng.normal(size=(side, side)), grain * rng.lognormal(0, 0.12, 2))
            pixels = rng.uniform(80, 170, 3) + (noise / noise.std())[..., None] * rng.uniform(15, 35, 3)
            (folder := root / view / f"class {label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{index}.jpg")
    return root
