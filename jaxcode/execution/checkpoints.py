"""Jobs that may run on a Dask cluster, and that a rerun need not repeat."""

import dataclasses
import hashlib
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from jaxcode.errors import InputError
from jaxcode.execution.threads import across_cores
from jaxcode.files import replacing
from jaxcode.progress import track
from jaxcode.runtime import source_digest

Arrays = dict[str, np.ndarray]
DIGITS = 16


class Client(Protocol):
    """A `distributed.Client`, which is not imported unless one is used."""

    def submit(self, call: Callable[[], Arrays], /, *, pure: bool) -> Any: ...


def checkpoints_in(folder: str | Path, kind: str = "*") -> list[Path]:
    return list(Path(folder).glob(f"jaxcode-{kind}-{'[0-9a-f]' * DIGITS}-*.npz"))


@dataclasses.dataclass
class Checkpoints:
    """Jobs run on `client`, or else here. Their results are kept in `folder`, if there is one.

    A checkpoint's file is named for its run, so no other file is ever read as one, or replaced.
    """

    client: Client | None = None
    folder: str | Path | None = None
    run: str = ""

    def claim(self, kind: str, identity: Callable[[], object]) -> None:
        """Tie the checkpoints to one run, and refuse a folder that holds another's of this kind."""
        if self.folder is None:
            return
        digest = hashlib.sha256(repr((source_digest(), identity())).encode()).hexdigest()
        self.run = f"jaxcode-{kind}-{digest[:DIGITS]}"
        if any(not file.name.startswith(self.run) for file in checkpoints_in(self.folder, kind)):
            raise InputError(
                f"{self.folder} holds checkpoints of a run with other data, settings or model "
                "parts, or by another release, so this run cannot resume from it. Name another "
                "folder, or delete that one."
            )
        Path(self.folder).mkdir(parents=True, exist_ok=True)

    def map(
        self,
        name: str,
        work: Callable[..., Arrays],
        jobs: Sequence[tuple],
        label: str | None = None,
        side_by_side: bool = False,
    ) -> list[Arrays]:
        """`work(*job)` for each job, under a progress bar if it has a `label`."""
        done = {n: kept for n in range(len(jobs)) if (kept := self.recall(f"{name}-{n}"))}
        rest = {n: _Call(work, job) for n, job in enumerate(jobs) if n not in done}
        finished = self._run(rest, side_by_side)
        for number, arrays in track(finished, label, len(rest)) if label else finished:
            self.keep(f"{name}-{number}", arrays)
            done[number] = arrays
        return [done[number] for number in range(len(jobs))]

    def _run(self, calls: dict[int, "_Call"], side_by_side: bool) -> Iterator[tuple[int, Arrays]]:
        if self.client is None:
            yield from (across_cores if side_by_side else map)(lambda n: (n, calls[n]()), calls)
            return
        from distributed import as_completed

        # Dask looks inside containers for tasks of its own; a `_Call` is opaque to it.
        futures = {self.client.submit(call, pure=False): n for n, call in calls.items()}
        yield from ((futures[future], future.result()) for future in as_completed(futures))

    def recall(self, name: str) -> Arrays | None:
        """None for a checkpoint that is missing or damaged, which is then done again."""
        if self.folder is None:
            return None
        try:
            with self._file(name).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                return dict(arrays)
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):
            return None

    def keep(self, name: str, arrays: Arrays) -> None:
        if self.folder is not None:
            with replacing(self._file(name)) as draft, draft.open("wb") as file:
                np.savez(file, allow_pickle=False, **arrays)

    def _file(self, name: str) -> Path:
        return Path(self.folder or "", f"{self.run}-{name}.npz")


@dataclasses.dataclass(frozen=True)
class _Call:
    work: Callable[..., Arrays]
    arguments: tuple

    def __call__(self) -> Arrays:
        return self.work(*self.arguments)
