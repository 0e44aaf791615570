"""The enclave's side of a run. No analyst's code is parsed, compiled or run in this process."""

import asyncio
import json
import time
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import msgpack

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.data.cache import Cache
from liop_enclave.data.version import Tables
from liop_enclave.tools.screened import guardian, limits
from liop_enclave.tools.screened.folders import Folder
from liop_enclave.tools.screened.sandbox import engine, javascript, mapped, wasi
from liop_enclave.tools.screened.sandbox.messages import Failure, RunRequest, RunResult, WakeInput
from liop_enclave.tools.screened.sandbox.projection import pack
from liop_enclave.tools.screened.sandbox.run import Run
from liop_enclave.tools.screened.selection import Selection
from liop_enclave.workers import Handler, Pool, Worker, WorkerFailure
from liop_protocol.errors import RefusedError, Rule
from liop_protocol.limits import MIB
from liop_protocol.logic import Logic
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.policy import Workers
from liop_protocol.stored.table import Table

# A trial would only take as long again, or say the same.
_NOT_WORTH_A_TRIAL = frozenset({Failure.FUEL, Failure.TIME, Failure.OUTSIDE, Failure.WRITE})


class _ImageKey(NamedTuple):
    loader: Handler
    selection: tuple[tuple[str, tuple[str, ...]], ...]
    # Weak, so that the images of a superseded table go with it.
    tables: tuple[weakref.ref[Table[SharedBuffer]], ...]


class Sandbox:
    def __init__(self, pool: Pool, settings: Workers, dataset: Dataset, mock: Tables) -> None:
        self._pool = pool
        self._settings = settings
        self._dataset = dataset
        self._mock = mock
        # Projections that a worker has loaded, kept here so that all workers share one copy.
        least_bytes = limits.MAX_CACHED_IMAGE_BYTES // limits.MAX_CACHED_IMAGES
        self._images = Cache[_ImageKey, SharedBuffer](
            limits.MAX_CACHED_IMAGE_BYTES, lambda image: max(image.size, least_bytes)
        )
        self._verdicts = Cache[tuple[str, bytes, bool, bool], RunResult](limits.MAX_CACHED_VERDICTS)

    async def check(
        self, logic: Logic, *, inputs: str = "{}", watchdog: bool = False, files: bool = False
    ) -> None:
        """Refuses what could never run. It sees no row, so it may come before the charge."""
        if logic.kind == "javascript" and (names := self._reserved_among(inputs, watchdog)):
            raise RefusedError(
                Rule.BAD_REQUEST, f"an input cannot be called {min(names)!r}: the name is taken"
            )
        key = logic.kind, logic.image_id, watchdog, files
        verdict = self._verdicts.get(key) or await self._compile(logic, watchdog, files)
        if verdict.failure in (None, Failure.INVALID):  # the others may be the machine's fault
            self._verdicts.put(key, verdict)
        if verdict.failure is Failure.INVALID:
            raise RefusedError(Rule.GUARDIAN, f"the logic {verdict.failure}{_detail(verdict)}")
        if verdict.failure:
            raise RefusedError(
                Rule.GUARDIAN,
                "the logic could not be compiled within the limits on time, memory and nesting",
            )

    async def run(self, run: Run) -> RunResult:
        """The output or the events, unparsed: the logic controls every byte of them."""
        await self.check(
            run.logic, inputs=run.inputs, watchdog=bool(run.wake), files=bool(run.folders)
        )
        result = await self._attempt(run)
        if result.failure is None:
            return result
        if result.failure is Failure.TOO_LONG:
            raise RefusedError(
                Rule.EGRESS,
                f"the output is longer than this tool's {run.max_output_bytes} bytes; "
                "return a few aggregates, not rows",
            )
        mock = "mock rows and empty folders" if run.folders else "mock rows"
        if run.is_trial:
            raise RefusedError(
                Rule.LOGIC_FAILED, f"on {mock} the logic {result.failure}{_detail(result)}"
            )
        if result.failure in _NOT_WORTH_A_TRIAL:
            raise RefusedError(Rule.LOGIC_FAILED, f"the logic {result.failure}")
        hint = _hint(result.failure, await self._attempt(run.trial(self._mock)))
        raise RefusedError(Rule.LOGIC_FAILED, f"the logic {result.failure}. On {mock} {hint}")

    def _reserved_among(self, inputs: str, watchdog: bool) -> set[str]:
        reserved = {"records", "columns"}
        if watchdog:
            reserved |= {"batch", "state"}
        if len(self._dataset.tables) > 1:
            reserved.add("tables")
        return reserved.intersection(json.loads(inputs))

    async def _compile(self, logic: Logic, watchdog: bool, files: bool) -> RunResult:
        guardian.check(logic, watchdog=watchdog, files=files)
        folders = {"any": Folder.empty().buffer} if files else {}
        request = RunRequest(
            code=logic.code,
            fuel=limits.BASE_FUEL,
            heap_bytes=self._heap_bytes,
            explain=True,
            wake=WakeInput() if watchdog else None,
            folders=tuple(folders),
        )
        if logic.kind == "wasm":
            return await self._call(
                wasi.check, request, [*folders.values()], limits.COMPILE_SECONDS
            )
        try:
            buffers = await self._snapshot({}, {})
        except _LoadError:
            raise RefusedError(Rule.INTERNAL, "the node could not start JavaScript") from None
        return await self._call(javascript.check, request, buffers, limits.COMPILE_SECONDS)

    async def _attempt(self, run: Run) -> RunResult:
        seconds = self._settings.timeout_seconds or run.seconds
        request = RunRequest(
            code=run.logic.code,
            inputs=run.inputs,
            fuel=self._settings.fuel or run.fuel,
            heap_bytes=self._heap_bytes,
            max_output_bytes=run.max_output_bytes,
            explain=run.is_trial,
            folders=tuple(run.folders),
            wake=run.wake,
        )
        try:
            if run.logic.kind == "javascript":
                buffers = await self._snapshot(run.tables, run.selection)
                result = await self._call(javascript.run, request, buffers, seconds)
            else:
                selection = self._without_forbidden(run.selection)
                if mapped.is_wanted_by(run.logic.code):
                    projection, buffers = pack(self._dataset, run.tables, selection)
                    request = msgspec.structs.replace(request, projection=projection)
                else:
                    buffers = [await self._image(wasi.load, run.tables, selection)]
                folders = [folder.buffer for folder in run.folders.values()]
                result = await self._call(wasi.run, request, folders + buffers, seconds)
        except _LoadError as error:
            return RunResult(error.failure)
        return result.within_limits(run.max_output_bytes)

    def _without_forbidden(self, selection: Selection) -> Selection:
        specs = self._dataset.tables
        return {
            table: tuple(name for name in names if not specs[table].columns[name].forbidden)
            for table, names in selection.items()
        }

    @property
    def _heap_bytes(self) -> int:
        return self._settings.heap_mb * MIB

    async def _snapshot(self, tables: Tables, selection: Selection) -> list[SharedBuffer]:
        native_code = engine.native_code or await asyncio.to_thread(engine.compile_once)
        return [await self._image(javascript.load, tables, selection, native_code), native_code]

    async def _image(
        self, loader: Handler, tables: Tables, selection: Selection, *more: SharedBuffer
    ) -> SharedBuffer:
        async def load() -> SharedBuffer:
            image = SharedBuffer.empty()
            projection, buffers = pack(self._dataset, tables, selection)
            # Only here: were it loaded for a run, it could push a large snapshot out of the cache.
            if loader is javascript.load:
                buffers.insert(0, await self._image(javascript.start, {}, {}, *more))
            cells = sum(table.rows * (len(table.columns) + 1) for table in projection.tables)
            seconds = limits.BASE_LOAD_SECONDS + limits.PER_CELL_LOAD_SECONDS * cells
            result = await self._call(loader, projection, [image, *more, *buffers], seconds)
            if result.failure:
                raise _LoadError(result.failure)
            image.freeze()
            return image

        def forget(_: object) -> None:
            if not loop.is_closed():  # any thread may drop the last reference to a table
                loop.call_soon_threadsafe(images.drop, key)

        loop, images = asyncio.get_running_loop(), self._images
        references = tuple(weakref.ref(tables[name], forget) for name in selection)
        key = _ImageKey(loader, tuple(selection.items()), references)
        return await images.get_or_make(key, load)

    async def _call(
        self, handler: Handler, request: object, buffers: Sequence[SharedBuffer], seconds: float
    ) -> RunResult:
        try:
            async with self._pool.lease() as worker:
                await worker.prepare(handler)
                return await _ask(worker, handler, request, buffers, seconds)
        except WorkerFailure as failure:
            raise RefusedError(Rule.INTERNAL, "the node could not start a worker") from failure


class _LoadError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


async def _ask(
    worker: Worker,
    handler: Handler,
    request: object,
    buffers: Sequence[SharedBuffer],
    seconds: float,
) -> RunResult:
    try:
        if handler is wasi.run and isinstance(request, RunRequest):
            await worker.call(wasi.prepare, request.code, timeout=limits.COMPILE_SECONDS)
        start = time.monotonic()
        reply = await worker.call(handler, msgpack.encode(request), buffers, timeout=seconds)
        result = msgpack.decode(reply, type=RunResult)
        wake = request.wake if isinstance(request, RunRequest) else None
        if wake and wake.silence_seconds and not (result.events or result.failure):
            # The worker is kept meanwhile, or the next request's wait would time this one.
            left = start + wake.silence_seconds - time.monotonic()
            await asyncio.sleep(left)
            return msgspec.structs.replace(result, was_late=left < 0)
        return result
    except WorkerFailure as failure:
        return RunResult(Failure.TIME if failure.timed_out else Failure.WORKER)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return RunResult(Failure.WORKER)


def _hint(failure: Failure, trial: RunResult) -> str:
    if trial.failure is failure:
        return f"it does so too{_detail(trial)}"
    if trial.failure:
        return f"it {trial.failure}{_detail(trial)}"
    return "it succeeds; they are few, and none of their values is missing"


def _detail(result: RunResult) -> str:
    return f": {result.text[: limits.MAX_ERROR_CHARACTERS]}" if result.text else ""
