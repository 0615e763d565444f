"""The output folder. A run has it to itself, and replaces only what an earlier run wrote."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import math
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
from cyclopts import Parameter

import jaxcode as jc
from jaxcode.errors import InputError

MANIFEST, LOCK, RESULT = Path(".jaxcode-files"), Path(".jaxcode-lock"), Path("result.nc")
REPORT = Path("report.html")


@Parameter(name="*", group="Output")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Output:
    out: Path | None = None
    """The folder to write in. Default: a new one."""
    overwrite: bool = False
    """Replace an earlier run's files in that folder."""
    seed: int = 0
    """The random seed."""

    @property
    def folder(self) -> Path:
        return self.out or Path()

    @contextlib.contextmanager
    def claimed(self, command: str, inputs: Sequence[Path]) -> Iterator["Output"]:
        """With a folder that is checked and locked, so that a refusal comes before the work."""
        if not 0 <= self.seed < 2**31:
            raise InputError("--seed lies between 0 and 2,147,483,647.")
        if self.out is None:
            for folder in numbered(Path(f"jaxcode-{command}")):
                with _locked(folder, only_if_empty=True) as ours:
                    if ours:
                        yield dataclasses.replace(self, out=folder)
                        return
        if self.folder.is_file():
            raise InputError(f"--out names a folder, but {self.folder} is a file.")
        with _locked(self.folder) as ours:
            if not ours:
                raise InputError(f"Another run is writing in {self.folder}. Give another --out.")
            self._check(inputs)
            yield self

    def _check(self, inputs: Sequence[Path]) -> None:
        earlier = self._earlier()
        replaced = {(self.folder / name).resolve() for name in [*earlier, Path()]}
        for path in inputs:
            holds_result = (path / RESULT).is_file()
            if (path / RESULT if holds_result else path).resolve() in replaced:
                raise InputError(
                    f"Writing in {self.folder} would change {path}, an input of this run. Name "
                    "another folder with --out."
                )
        self._refuse_foreign([*earlier, REPORT, RESULT])
        if earlier and not self.overwrite:
            raise InputError(
                f"{self.folder} already holds {min(earlier)}. Name another folder with --out, or "
                "add --overwrite to replace an earlier run."
            )

    def _earlier(self) -> dict[Path, str]:
        """The files that an earlier run wrote and that are still there, with their digests."""
        manifest = self.folder / MANIFEST
        lines = manifest.read_text().splitlines() if manifest.exists() else []
        listed = {Path(name): digest for name, _, digest in (x.partition("\t") for x in lines)}
        return {
            name: digest
            for name, digest in listed.items()
            if not name.is_absolute() and ".." not in name.parts and (self.folder / name).is_file()
        }

    def _refuse_foreign(self, names: Iterable[Path]) -> None:
        earlier = self._earlier()
        for name in names:
            file = self.folder / name
            if file.exists() and not (name in earlier and _digest(file).startswith(earlier[name])):
                raise InputError(
                    f"{file} is not as jaxcode wrote it, so it is never replaced. Move it, or "
                    "name another folder with --out."
                )

    @contextlib.contextmanager
    def writing(self, result: "jc.Fit | jc.Posterior | None" = None) -> Iterator[Path]:
        """A draft folder, whose files take their places once all are written.

        The `result` is saved first and outlives any failure. Where it would replace an earlier
        run it waits in the draft, so that the folder never mixes two runs.
        """
        draft, saved = Path(tempfile.mkdtemp(prefix="incomplete-", dir=self.folder)), []
        try:
            if result is not None:
                jc.save(result, draft / RESULT)
                saved = [] if self._earlier() else self._publish(draft)
            yield draft
            names = self._publish(draft, keep=saved)
        except BaseException as error:
            if saved or (draft / RESULT).exists():
                error.add_note(f"The result is saved in {self.folder if saved else draft}.")
            raise
        finally:
            if not (draft / RESULT).exists():
                shutil.rmtree(draft)
        say(f"Wrote {self.folder / REPORT if REPORT in names else self.folder}")

    def _publish(self, draft: Path, keep: Sequence[Path] = ()) -> list[Path]:
        names = sorted(file.relative_to(draft) for file in draft.rglob("*") if file.is_file())
        earlier = self._earlier()
        self._refuse_foreign([*names, *earlier])
        digests = {name: earlier[name] for name in keep} | {n: _digest(draft / n) for n in names}
        (draft / MANIFEST).write_text("".join(f"{k}\t{x}\n" for k, x in digests.items()))
        for name in earlier.keys() - keep:
            (self.folder / name).unlink()
        for name in [MANIFEST, *names]:
            (self.folder / name).parent.mkdir(exist_ok=True)
            (draft / name).replace(self.folder / name)
        return names


def numbered(path: Path) -> Iterator[Path]:
    """The path itself, and then with -2, -3 and so on."""
    yield path
    yield from (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))


@contextlib.contextmanager
def _locked(folder: Path, only_if_empty: bool = False) -> Iterator[bool]:
    """Whether this run got the folder. The system frees the lock of a run that is killed."""

    def usable() -> bool:
        if not (only_if_empty and folder.exists()):
            return True
        return folder.is_dir() and set(folder.iterdir()) <= {folder / LOCK}

    made = [each for each in [folder, *folder.parents] if not each.exists()]
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    with contextlib.suppress(filelock.Timeout):
        if usable():
            lock.acquire()
    if not lock.is_locked:
        yield False
        return
    try:
        # Another run may have finished here between the first look and the lock.
        yield usable()
    finally:
        # Removed after its release, the file could already be another run's lock.
        with contextlib.suppress(OSError):
            (folder / LOCK).unlink()
        lock.release()
        with contextlib.suppress(OSError):
            for each in made:
                each.rmdir()


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def say(*texts: object) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print("\n".join(map(str, texts)).encode(encoding, "replace").decode(encoding))


def write_summary(summary: dict[str, Any], folder: Path) -> None:
    """JSON has no infinity, so a number that is not finite is written as null."""
    plain = {
        k: None if isinstance(x, float) and not math.isfinite(x) else x for k, x in summary.items()
    }
    (folder / "summary.json").write_text(json.dumps(plain, indent=2) + "\n")
