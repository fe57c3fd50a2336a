"""Where a run keeps its checkpoint, and whether a command may go on from the one that is there."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from mdl_tools.errors import require
from mdl_tools.observer import Observer
from spectrum_core.checkpoint import FILE_NAME, Checkpoint, load_checkpoint, plain, save_checkpoint
from spectrum_core.data import Split
from spectrum_core.data.readers import files_of
from spectrum_core.files import claimed, require_apart, require_no_file_at
from spectrum_core.options import RunConfig, defaults_of, flag, settings_of, without_code

Config = TypeVar("Config", bound=RunConfig)


class Store(Generic[Config]):
    """Where a run keeps its checkpoint. Build the task from `store.config`, which `resume` may amend.

    That configuration is the one that is stored, so it holds `OWN` where the given one names a factory.
    """

    stops_alone = True  # false where processes must save at the same step

    def __init__(self, config: Config, name: str = FILE_NAME, kind: str | None = None) -> None:
        self.config, self.path, self.kind = without_code(config), Path(config.out) / name, kind

    @property
    def claims(self) -> tuple[Path, ...]:
        """The files that this process must have to itself."""
        return (self.path,)

    @property
    def writes_curves(self) -> bool:
        return self.config.tensorboard

    @contextmanager
    def claimed(self, reads_files: bool = True) -> Iterator[None]:
        """Held from before `resume` to the last `save`, so that a second run on the same folder is refused.

        `reads_files` is false where a program passed the data, and the configuration's `data` is only a name.
        """
        folder = self.path.parent
        if reads_files:
            for output in (folder, self.path):
                require_apart(output, files_of(self.config.data, self.config.data_root, self.config.label))
        require_no_file_at(folder)
        with ExitStack() as locks:
            for path in self.claims:
                locks.enter_context(claimed(path))
            yield

    def earlier(self) -> Checkpoint | None:
        """The checkpoint to resume from. Refuses to replace a run unasked, or to change one."""
        if self.config.overwrite or not self.path.exists():
            return None
        require(
            self.config.resume,
            f"{self.path} already exists; add --resume to go on with it, or --overwrite to replace it",
        )
        found = load_checkpoint(self.path, self.kind)
        excused = self._former_defaults(found)
        changed = [f"{flag(name)} was {was}" for name, was in self._differences(found).items() if name not in excused]
        require(not changed, f"cannot resume {self.path} with other options: {', '.join(changed)}")
        return found

    def resume(self, observer: Observer) -> Checkpoint | None:
        """`earlier`, after which `config` holds the defaults that the run was started with."""
        found = self.earlier()
        if found and (former := self._former_defaults(found)):
            self.config = replace(self.config, **former)
            kept = ", ".join(f"{flag(name)} {value}" for name, value in former.items())
            observer.note(f"{self.path} keeps the defaults that it was started with: {kept}.")
        return found

    def require_same_data(self, found: Checkpoint, train: Split) -> None:
        """`train` holds the samples that the command would train on."""
        schema = found.schema
        require(
            (schema.fingerprint, schema.shapes) == (train.fingerprint(), train.shapes),
            f"cannot resume {self.path}: the data differs from what it was trained on ({schema.source}); "
            "give that data, or another --out",
        )

    def save(self, checkpoint: Checkpoint) -> None:
        save_checkpoint(checkpoint, self.path)

    def _differences(self, found: Checkpoint) -> dict[str, Any]:
        """The settings that differ from the checkpoint's, each with the value that it had there."""
        before = plain(defaults_of(self.config)) | found.config
        now = plain(settings_of(self.config))
        return {name: before[name] for name, value in now.items() if before.get(name, value) != value}

    def _former_defaults(self, found: Checkpoint) -> dict[str, Any]:
        """The differences that come only from a changed default: the option was at its default then, and is now."""
        today = defaults_of(self.config)
        return {
            name: was
            for name, was in self._differences(found).items()
            if (name, was) in found.defaults.items() and (name, getattr(self.config, name)) in today.items()
        }
