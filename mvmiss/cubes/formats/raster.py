"""GeoTIFF, ENVI, ERDAS and plain images, through GDAL."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.rpc import RPC

from mvmiss.cubes.cube import Metadata, Source, size_text
from mvmiss.errors import InputError, listing
from mvmiss.files import entries, images_in
from mvmiss.gdal import open_raster, session

_ENVI_DATA = {"", ".img", ".dat", ".raw", ".bin", ".bsq", ".bil", ".bip", ".envi", ".cube", ".hyspex"}


def open_source(path: Path) -> Source:
    data = _data_of(path) if path.suffix.lower() == ".hdr" else path
    with open_raster(data) as file:
        bands = [
            i for i, kind in enumerate(file.colorinterp, 1) if kind != ColorInterp.alpha or file.nodata is not None
        ]
        if file.count == 4 and file.driver == "GTiff":
            bands = list(file.indexes)  # GDAL calls any fourth byte band alpha, near-infrared too
        masked = MaskFlags.per_dataset in file.mask_flag_enums[0] and (
            len(bands) < file.count or MaskFlags.alpha not in file.mask_flag_enums[0]
        )
        header = {key.lower(): value for key, value in file.tags(ns="ENVI").items()}
        bad = np.array(_per_band(file, header, bands, "bbl") or [1] * len(bands)) == 0

        def read(rows: slice) -> np.ndarray:
            with open_raster(data) as file:
                window = (rows.indices(file.height)[:2], (0, file.width))
                values = file.read(bands, window=window).transpose(1, 2, 0)
                hidden = bad | (file.read_masks(1, window=window)[..., None] == 0) if masked else bad
            return np.ma.array(values, mask=np.broadcast_to(hidden, values.shape)) if hidden.any() else values

        source = Source(str(path), (*file.shape, len(bands)), read, _metadata(file, header, bands))
        source.files = [data, *map(Path, file.files)]
        # GDAL drops a nodata value that the data type cannot hold, so the header's own word counts too.
        declared = (*file.nodatavals, header.get("data_ignore_value"))
        source.nodata = sorted({float(value) for value in declared if value is not None})
        if file.driver == "ENVI" and header.get("file_compression", "0") == "0":
            needed = int(header.get("header_offset", 0)) + math.prod(source.shape) * np.dtype(file.dtypes[0]).itemsize
            if (actual := data.stat().st_size) < needed:
                raise InputError(
                    f"{data} has {actual} bytes, but its header describes {needed} ({size_text(source.shape)}). "
                    "Copy the file again, or correct the header."
                )
    return source


def open_folder(folder: Path) -> Source:
    """An image per band, in numeric order. A grey image stored as RGB counts as one band."""
    parts = [open_source(path) for path in images_in(folder)]
    if not parts:
        raise InputError(f"{folder} holds no band images. Give a cube's file, or a folder with one image per band.")
    for part in parts:
        if part.shape[:2] != parts[0].shape[:2]:
            sizes = [size_text(p.shape[:2]) for p in (part, parts[0])]
            raise InputError(f"{part.name} is {sizes[0]}, but {parts[0].name} is {sizes[1]}. Bands need one size.")

    def band(part: Source, rows: slice) -> np.ndarray:
        values = part.read(rows)
        if (values[..., 1:] != values[..., :1]).any():
            raise InputError(f"{part.name} is a colour image, not a band. Move it out of {folder}.")
        return values[..., 0]

    return Source(
        str(folder),
        (*parts[0].shape[:2], len(parts)),
        lambda rows: np.ma.stack([band(part, rows) for part in parts], 2),
        parts[0].metadata.place(),
        [path for part in parts for path in part.files],
        sorted({value for part in parts for value in part.nodata}),
    )


def _data_of(header: Path) -> Path:
    stem = header.stem.lower()
    found = [
        path
        for path in entries(header.parent)
        if path.is_file()
        and (path.name.lower() == stem or (path.stem.lower() == stem and path.suffix.lower() in _ENVI_DATA))
    ]
    if len(found) != 1:
        has = f"several data files ({listing(p.name for p in found)})" if found else "no data file beside it"
        raise InputError(f"The ENVI header {header} has {has}. Give the data file's path.")
    return found[0]


def _per_band(file: Any, header: dict[str, str], bands: list[int], key: str) -> list[float] | None:
    if key in header:
        cells = header[key].strip("{} \r\n").replace(",", " ").split()
        if len(cells) != file.count:
            raise InputError(f"{file.name}: the header's {key} lists {len(cells)} values for {file.count} bands.")
    else:
        cells = [file.tags(band).get(key) for band in bands]
    return [float(cell) for cell in cells] if all(cells) else None


def _metadata(file: Any, header: dict[str, str], bands: list[int]) -> Metadata:
    points, points_crs = file.gcps
    crs = file.crs or points_crs
    names = [file.descriptions[band - 1] for band in bands]
    if file.driver == "ENVI":  # GDAL's own descriptions repeat the wavelength
        names = [name.strip() for name in header.get("band_names", "").strip("{}").split(",")]
    scales, offsets = ([values[band - 1] for band in bands] for values in (file.scales, file.offsets))
    tags = {k: v for k, v in file.tags().items() if not k.startswith("Band_") and k != "wavelength_units"}
    return Metadata(
        wavelengths=_per_band(file, header, bands, "wavelength"),
        wavelength_units=header.get("wavelength_units") or file.tags(1).get("wavelength_units"),
        fwhm=_per_band(file, header, bands, "fwhm"),
        band_names=names if all(names) and len(names) == len(bands) else None,
        crs=crs.to_wkt() if crs else None,
        transform=None if file.transform.is_identity else list(file.transform)[:6],
        gcps=[point.asdict() for point in points] or None,
        rpcs=file.rpcs.to_dict() if file.rpcs else None,
        scales=scales if set(scales) != {1} else None,
        offsets=offsets if any(offsets) else None,
        tags=tags | {k: v for k, v in header.items() if k == "reflectance_scale_factor"},
    )


@contextmanager
def create(
    path: Path, shape: tuple[int, ...], dtype: np.dtype, metadata: Metadata
) -> Iterator[Callable[[slice, np.ndarray], None]]:
    tiff = path.suffix.lower() in (".tif", ".tiff")
    options: dict[str, Any] = (
        {"driver": "GTiff", "photometric": "minisblack", "bigtiff": "if_safer"} if tiff else {"driver": "ENVI"}
    )
    if dtype.kind == "f":
        options["nodata"] = np.nan
    elif tiff:
        options["compress"] = "deflate"
        options["zlevel"] = 1
    if metadata.transform:
        options["transform"] = rasterio.Affine(*metadata.transform)
    elif metadata.gcps:
        options["gcps"] = [GroundControlPoint(**point) for point in metadata.gcps]
    if metadata.rpcs and tiff:
        options["rpcs"] = RPC(**metadata.rpcs)
    rows, columns, bands = shape
    size = {"height": rows, "width": columns, "count": bands}
    with (
        session(GDAL_PAM_ENABLED=False),
        rasterio.open(
            path.absolute(), "w", dtype=dtype, crs=metadata.crs, interleave="band" if tiff else "bsq", **size, **options
        ) as file,
    ):
        _describe(file, metadata)
        yield lambda part, values: file.write(values.transpose(2, 0, 1), window=((part.start, part.stop), (0, columns)))
    if not tiff:  # GDAL describes the file by the scratch path that it was written under
        header = path.with_suffix(".hdr")
        header.write_bytes(header.read_bytes().replace(bytes(path.absolute()), b"Written by mvmiss"))
    # GDAL flushes on closing and only logs a failure then, as on a full disk.
    open_source(path).read(slice(rows - 1, rows))


def _describe(file: Any, metadata: Metadata) -> None:
    lists = {key: values for key, values in (("wavelength", metadata.wavelengths), ("fwhm", metadata.fwhm)) if values}
    units = {"wavelength_units": metadata.wavelength_units} if metadata.wavelength_units else {}
    if metadata.band_names:
        file.descriptions = [name.replace(",", ";") if file.driver == "ENVI" else name for name in metadata.band_names]
    if metadata.scales:
        file.scales = metadata.scales
    if metadata.offsets:
        file.offsets = metadata.offsets
    if file.driver == "ENVI":
        # One value a line: GDAL ignores a header line of over 10,000 characters.
        braced = {key: "{" + ",\n".join(map(str, values)) + "}" for key, values in lists.items()}
        file.update_tags(ns="ENVI", **metadata.tags | braced | units)
    else:
        file.update_tags(**metadata.tags)
        for band in file.indexes:
            file.update_tags(band, **{key: values[band - 1] for key, values in lists.items()}, **units)
