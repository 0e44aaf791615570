"""Puts a built image and its two companions in place, under the rules for every output."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from liop.disk import kinds, outputs
from liop_eif import layout
from liop_eif.builder import MEASUREMENTS_SUFFIX, SBOM_SUFFIX

_IMAGE = kinds.Kind("an image", lambda data: data.startswith(layout.MAGIC))
_COMPANIONS = {
    MEASUREMENTS_SUFFIX: kinds.json_object("an image's measurements", "Measurements", "PCR0"),
    SBOM_SUFFIX: kinds.json_object(
        "a bill of materials", "metadata", "component", "name", value="liop-enclave"
    ),
}


@contextlib.contextmanager
def image_draft(output: Path) -> Iterator[Path]:
    """Yields where to build. No file is replaced until all three have been written."""
    outputs.check((output, _IMAGE))  # first, since a folder may have no name to take a suffix
    outputs.check(*_files(output))
    with tempfile.TemporaryDirectory(prefix="liop-eif-") as folder:
        draft = Path(folder, "enclave.eif")
        yield draft
        with contextlib.ExitStack() as replacements:
            for (built, _), (path, kind) in zip(_files(draft), _files(output), strict=True):
                file = replacements.enter_context(outputs.replacing(path, kind))
                with built.open("rb") as source:
                    shutil.copyfileobj(source, file)
                file.flush()


def _files(image: Path) -> list[tuple[Path, kinds.Kind]]:
    return [(image, _IMAGE), *((image.with_suffix(end), kind) for end, kind in _COMPANIONS.items())]
