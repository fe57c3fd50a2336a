"""`compare`, and the folder that it writes."""

import base64
import codecs
import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

from mdl_tools.errors import require
from spectrum_cli import output
from spectrum_cli.options.studies import Compare
from spectrum_cli.progress import progress_bar
from spectrum_core.data.readers import files_of
from spectrum_core.files import claimed, require_apart, require_replaceable, write_bytes
from spectrum_core.pages import Plot, Text, to_page
from spectrum_core.pages.writer import is_our_page
from spectrum_core.strict_json import to_json
from spectrum_studies import comparing
from spectrum_studies.results import csv_rows

RESULT, TABLE, PAGE = "comparison.json", "runs.csv", "index.html"  # what `compare` writes, beside its plots
DIGESTS = ".comparison.sha256"  # of the files that it wrote, one a line. A table that a user has edited is theirs


def compare(options: Compare) -> None:
    require(options.folders, "name the runs' folders or tables, as in: spectrum-mdl compare study --out comparison")
    out = options.out
    output.require_folder(out, options.data)
    with claimed(out / RESULT):
        _require_places(options, [RESULT, TABLE, PAGE])
        with progress_bar("Measuring") as observer:
            result = comparing.compare(
                options.folders,
                options.data_options,
                options.device,
                observer,
                training_data=options.training_data,
                encoder=options.encoder,
                decoder=options.decoder,
                intervention=options.intervention,
                measure=options.measure,
                bounds=options.bounds,
                cache=options.cache,
            )
        blocks = result.blocks()
        plots = [block for block in blocks if isinstance(block, Plot)]
        files = {
            RESULT: to_json(result).encode(),
            TABLE: output.to_csv(csv_rows(result)),
            **{f"{plot.name}.{suffix}": plot.render(suffix) for plot in plots for suffix in ("pdf", "png")},
            PAGE: to_page(result.page_title, blocks),
        }
        _require_places(options, files)  # now that the plots' names are known
        _write(out, files)
    output.show(options.json, result, [*blocks, Text(f"\nThe page, with its plots: {out / PAGE}")])


def _require_places(options: Compare, names: Iterable[str]) -> None:
    for path in (options.out / name for name in names):
        require_apart(path, options.folders)
        require_apart(path, files_of(options.data) if options.data else [])
        require(not path.is_dir(), f"{path} is a folder, and compare writes a file there; give another --out")
        require_replaceable(path, functools.partial(_is_ours, path), options.overwrite)


def _write(out: Path, files: dict[str, bytes]) -> None:
    """The digests go first, and the earlier ones stay, so that a stop half-way leaves every file known."""
    digests = {*_content(out / DIGESTS).split(), *map(_digest, files.values())}
    write_bytes(out / DIGESTS, b"\n".join(sorted(digests)))
    for name, content in files.items():
        write_bytes(out / name, content)


def _is_ours(path: Path, content: bytes) -> bool:
    """A folder may lack the digests, as when `*` was copied from it. Then a file is known by its form, and its page."""
    if digests := _content(path.with_name(DIGESTS)):
        return _digest(content) in digests or (path.name == PAGE and is_our_page(content))
    page = _content(path.with_name(PAGE))
    if path.name == RESULT:
        return output.is_json_with({"verdict", "correlations", "vae_runs"}, content)
    if path.name == TABLE:
        return is_our_page(page) and content.startswith(codecs.BOM_UTF8 + b"path,")
    if path.name == PAGE:
        return is_our_page(page)
    picture = _content(path.with_suffix(".png"))
    return bool(picture) and b"Matplotlib" in content and is_our_page(page) and base64.b64encode(picture) in page


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
