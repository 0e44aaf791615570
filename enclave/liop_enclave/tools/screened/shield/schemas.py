"""The owner's JSON Schemas for a tool's inputs and output. None can refer to another document."""

import json
from collections.abc import Iterator
from typing import Any

import referencing
import referencing.exceptions
import referencing.jsonschema
from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.tools.screened import limits
from liop_enclave.workers import Pool, WorkerFailure
from liop_protocol.errors import InputError, RefusedError, Rule

Schema = dict[str, Any]
# The id of an object or array, with a member's name, or with None for all that it holds.
_Named = set[tuple[int, str | None]]

_MAX_QUOTED_CHARACTERS = 300


def check_schema(schema: Schema | None, where: str) -> None:
    if schema is None:
        return
    try:
        Draft202012Validator.check_schema({"$schema": schema.get("$schema", "")})
        _dialect(schema).check_schema(schema)
        root = referencing.jsonschema.DRAFT202012.create_resource(schema)
        _resolve_references(root, referencing.Registry().resolver_with_root(root))
        _first_error(schema, "{}")
    except RecursionError:
        raise InputError(f"{where} refers to itself without end") from None
    except SchemaError as error:
        raise InputError(f"{where} is not a valid JSON Schema: {error.message}") from None
    except referencing.exceptions.Unresolvable as error:
        raise InputError(f"{where} refers to {error.ref!r}, which is not inside it") from None


def _resolve_references(resource: referencing.Resource[Any], resolver: Any) -> None:
    if isinstance(resource.contents, dict):
        for keyword in ("$ref", "$dynamicRef"):
            if keyword in resource.contents:
                resolver.lookup(resource.contents[keyword])
        for part in resource.subresources():
            _resolve_references(part, resolver.in_subresource(part))


async def check_inputs(schema: Schema, inputs: str, pool: Pool) -> str:
    """Refuses inputs that do not fit. Gives the path of a member that it does not name, if any.

    In a worker, because the caller's values can make a pattern or `uniqueItems` slow.
    """
    message = json.dumps([schema, inputs]).encode()
    try:
        reply = await pool.call(find_input_problem, message, timeout=limits.SURVEY_SECONDS)
        problem, unnamed = json.loads(reply)
    except WorkerFailure as failure:
        if not failure.timed_out:
            raise
        problem = "they took too long to check"
    if problem:
        raise RefusedError(
            Rule.BAD_REQUEST, f"The inputs do not fit the tool's input schema: {problem}"
        )
    return str(unnamed)


def find_input_problem(message: bytes, buffers: list[SharedBuffer]) -> bytes:
    schema, text = json.loads(message)
    inputs, error = json.loads(text), _first_error(schema, text)
    problem = "" if error is None else f"at {error.json_path}, {error.message}"
    unnamed = "" if problem else next(_unnamed(inputs, _named(schema, inputs), "$"), "")
    quoted = (one[:_MAX_QUOTED_CHARACTERS].encode(errors="replace") for one in (problem, unnamed))
    return json.dumps([one.decode() for one in quoted]).encode()


def _named(schema: Schema, inputs: Any) -> _Named:
    """What fits its entry under `properties`, and what an `enum` or a `const` spells out whole."""
    dialect, named = _dialect(schema), _Named()

    def noting(keyword: str) -> Any:
        def check(validator: Any, rule: Any, value: Any, whole: Any) -> Iterator[ValidationError]:
            parts = {n: {n: rule[n]} for n in rule} if keyword == "properties" else {None: rule}
            for name, part in parts.items():
                if errors := list(dialect.VALIDATORS[keyword](validator, part, value, whole)):
                    yield from errors
                else:
                    named.add((id(value), name))

        return check

    keywords = dialect.VALIDATORS.keys() & {"properties", "enum", "const"}
    recorder = extend(dialect, {name: noting(name) for name in keywords})  # type: ignore[no-untyped-call]
    recorder(schema, registry=referencing.Registry()).is_valid(inputs)
    return named


def _unnamed(value: Any, named: _Named, path: str) -> Iterator[str]:
    if isinstance(value, dict | list) and (id(value), None) not in named:
        for name, member in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(value, dict) and (id(value), name) not in named:
                yield f"{path}.{name}"
            yield from _unnamed(member, named, f"{path}.{name}")


def check_output(schema: Schema, output: str) -> None:
    if _first_error(schema, output) is not None:
        raise RefusedError(
            Rule.EGRESS,
            "Output schema: the result does not fit the tool's `output_schema`. "
            "Return the shape that the tool's listing gives.",
        )


def _first_error(schema: Schema, text: str) -> ValidationError | None:
    # Without a registry of its own, jsonschema would fetch a remote $ref.
    validator = _dialect(schema)(schema, registry=referencing.Registry())
    return next(iter(validator.iter_errors(json.loads(text))), None)


def _dialect(schema: Schema) -> type[Validator]:
    return validator_for(schema, default=Draft202012Validator)
