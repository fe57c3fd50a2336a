"""Modules that have moved, and are still imported at their old paths by released programs."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each old path, and the modules that now hold its names.
MOVED: dict[str, tuple[str, ...]] = {
    "multiview.seeding": ("spectrum_core.seeding",),
    "multiview.studies": (),  # it had no names, and its module `sweep` must not hide the function `sweep`
    "multiview.studies.comparison": ("spectrum_studies.comparison", "spectrum_studies.own_records"),
    "multiview.studies.grids": ("spectrum_studies.grids",),
    "multiview.studies.published": ("spectrum_studies.published",),
    "multiview.studies.relations": (
        "spectrum_studies.relations",
        "spectrum_studies.verdicts",
        "spectrum_studies.measures",
    ),
    "multiview.studies.reproduction": ("spectrum_studies.reproduction", "multiview.training"),
    "multiview.studies.sweep": ("spectrum_studies.workers",),
    "spectrum_vae.checkpoint": ("spectrum_core.checkpoint",),
    "spectrum_vae.codebook": ("spectrum_vae.box.codebook",),
    "spectrum_vae.config": ("spectrum_vae.options", "spectrum_core.options"),
    "spectrum_vae.conv_path": ("spectrum_vae.box.conv_path",),
    "spectrum_vae.data": ("spectrum_core.data",),
    "spectrum_vae.data.arrays": ("spectrum_core.data.arrays", "spectrum_core.data.values"),
    "spectrum_vae.data.dataset": ("spectrum_core.data.dataset",),
    "spectrum_vae.data.folders": ("spectrum_core.data.readers.folders",),
    "spectrum_vae.data.sources": ("spectrum_core.data.sources", "spectrum_core.data.readers.named"),
    "spectrum_vae.devices": ("spectrum_core.devices",),
    "spectrum_vae.files": ("spectrum_core.files",),
    "spectrum_vae.model": ("spectrum_vae.box.model", "spectrum_vae.families"),
    "spectrum_vae.objective": ("spectrum_vae.box.objective", "spectrum_vae.penalties", "spectrum_vae.rotation"),
    "spectrum_vae.run_loop": ("spectrum_core.run_loop",),
    "spectrum_vae.training": ("spectrum_vae.box.training", "spectrum_vae.box.phases", "spectrum_vae.families"),
}


class _Finder:
    """Answers an import of an old path: with the module itself or, where it was split, with a view of its parts."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=not MOVED[name]) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an empty module."""

    def exec_module(self, module: ModuleType) -> None:
        homes = [importlib.import_module(name) for name in MOVED[module.__name__]]
        if len(homes) == 1:
            sys.modules[module.__name__] = homes[0]
            return
        for home in reversed(homes):
            vars(module).update({name: value for name, value in vars(home).items() if not name.startswith("__")})


_FINDER = _Finder()


def install() -> None:
    """It goes first, or a moved package's modules would be loaded a second time under their old names."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
