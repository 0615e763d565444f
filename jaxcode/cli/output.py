"""The output folder, which never loses or mixes results unless asked to."""

import contextlib
import dataclasses
import itertools
import json
import math
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cyclopts import Parameter

from jaxcode.errors import InputError

MANIFEST = ".jaxcode-files"
UNCONVERGED = 3


@Parameter(name="*", group="Output")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Output:
    out: Path | None = None
    """The folder to write in. Default: a new one."""
    overwrite: bool = False
    """Replace an earlier run's files in that folder."""
    seed: int = 0
    """The random seed."""

    def settled(self, command: str, *inputs: Path) -> "Output":
        """With a folder that can be used, so that a refusal comes before the work."""
        if not 0 <= self.seed < 2**31:
            raise InputError("--seed lies between 0 and 2,147,483,647.")
        names = (Path(f"jaxcode-{command}" + f"-{n}" * (n > 1)) for n in itertools.count(1))
        settled = dataclasses.replace(
            self, out=self.out or next(p for p in names if not p.exists())
        )
        if settled.folder.is_file():
            raise InputError(f"--out names a folder, but {settled.folder} is a file.")
        earlier = {(settled.folder / name).resolve() for name in settled._earlier()}
        if needed := [
            path for path in inputs if earlier & {path.resolve(), (path / "result.nc").resolve()}
        ]:
            raise InputError(
                f"Writing in {settled.folder} would replace {needed[0]}, an input of this run."
            )
        settled._refuse([*settled._earlier(), Path("report.html"), Path("result.nc")])
        return settled

    @property
    def folder(self) -> Path:
        return self.out or Path()

    def _earlier(self) -> list[Path]:
        manifest = self.folder / MANIFEST
        names = map(Path, manifest.read_text().splitlines() if manifest.exists() else [])
        return [name for name in names if not name.is_absolute() and ".." not in name.parts]

    def _refuse(self, names: list[Path]) -> None:
        if not self.overwrite and (taken := [n for n in names if (self.folder / n).exists()]):
            raise InputError(
                f"{self.folder} already holds {taken[0]}. Name another folder with --out, or add "
                "--overwrite to replace an earlier run."
            )

    @contextlib.contextmanager
    def pieces(self, folder: Path | None) -> Iterator[Path]:
        whole = self.folder.resolve()
        own = folder or whole.with_name(f"{whole.name}.unfinished")
        try:
            yield own
        except BaseException:
            if folder is None and not any(own.rglob("*.npz")):
                shutil.rmtree(own, ignore_errors=True)
            raise
        if folder is None:
            shutil.rmtree(own, ignore_errors=True)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """A draft folder. Its files take their places only once all are written."""
        new = not self.folder.exists()
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with tempfile.TemporaryDirectory(prefix=".draft", dir=self.folder) as name:
                yield (draft := Path(name))
                names = sorted(f.relative_to(draft) for f in draft.rglob("*") if f.is_file())
                self._refuse(names)
                stale = set(self._earlier()) - set(names)
                (draft / MANIFEST).write_text("\n".join(map(str, names)))
                for each in [*names, Path(MANIFEST)]:
                    (self.folder / each).parent.mkdir(exist_ok=True)
                    (draft / each).replace(self.folder / each)
                for each in stale:
                    (self.folder / each).unlink(missing_ok=True)
        finally:
            if new and not any(self.folder.iterdir()):
                self.folder.rmdir()
        report = Path("report.html")
        say(f"Wrote {self.folder / report if report in names else self.folder}")


def say(*texts: object) -> None:
    text = "\n".join(map(str, texts))
    print(
        text.encode(sys.stdout.encoding or "utf-8", "replace").decode(
            sys.stdout.encoding or "utf-8"
        )
    )


def write_summary(summary: dict[str, Any], folder: Path) -> None:
    """JSON has no infinity, so a number that is not finite is written as null."""
    plain = {
        k: None if isinstance(x, float) and not math.isfinite(x) else x for k, x in summary.items()
    }
    (folder / "summary.json").write_text(json.dumps(plain, indent=2) + "\n")
