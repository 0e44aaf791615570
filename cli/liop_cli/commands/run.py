"""liop run, liop tools"""

import json
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from liop_cli.arguments.logic import add_logic_argument, read_logic
from liop_cli.arguments.node import add_node_arguments, open_client
from liop_cli.arguments.table import add_table_argument, read_tables
from liop_cli.commands import Commands
from liop_cli.printing import (
    print_answer,
    print_csv,
    print_fields,
    print_json,
    print_table,
    print_value,
    warn,
)
from liop_cli.second_process import SecondProcess
from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.link.frames import printable
from liop_protocol.stored.policy import capability_field

if TYPE_CHECKING:
    import liop


def register(commands: Commands) -> None:
    run = commands.add_parser("run", help="run logic on a node's table")
    add_node_arguments(run, profile_required=False)
    run.add_argument("tool", metavar="TOOL")
    add_logic_argument(run, "a .js, .wasm or .sql file, SQL itself, or - for standard input")
    add_table_argument(run)
    run.add_argument("--input", metavar="NAME=JSON", action="append", default=[])
    run.add_argument(
        "--column",
        metavar="NAME",
        action="append",
        help="a column that the logic reads; repeatable (default: those that it names)",
    )
    run.add_argument(
        "--capability",
        metavar="NAME",
        action="append",
        default=[],
        help="a folder of the owner's that a WASI module reads, as /NAME; repeatable",
    )
    run.add_argument(
        "--epsilon",
        metavar="E",
        type=float,
        help="what to spend on a private tool; with --within, the most",
    )
    run.add_argument("--within", metavar="MARGIN", help="buy an accuracy: 5%%, 20, or '5%% or 20'")
    run.add_argument(
        "--quote",
        action="store_true",
        help="with --within: pay for the pilot alone, and show the price",
    )
    run.add_argument("--explain", action="store_true", help="show cost and noise; spend nothing")
    run.add_argument("--mock", action="store_true", help="run on made-up rows; spend nothing")
    run.add_argument("--receipt", metavar="OUT", type=Path, help="save the receipt")
    run.add_argument("--proof", metavar="OUT", type=Path, help="prove the answer; save the proof")
    run.add_argument("--csv", action="store_true", help="print CSV, for spreadsheets")
    run.add_argument("--plot", metavar="FILE", type=Path, help="draw an SQL answer")
    run.add_argument(
        "--unsafe-unattested",
        action="store_true",
        help="with --address and no profile: call a plain LIOP v1 node, which proves nothing",
    )
    run.set_defaults(handler=_run)

    tools = commands.add_parser("tools", help="show what a node offers, and what you have left")
    add_node_arguments(tools)
    tools.set_defaults(handler=_tools)


def _run(arguments: Namespace) -> None:
    from liop import extras
    from liop.disk import kinds, outputs

    if arguments.unsafe_unattested:
        _run_unattested(arguments)
        return
    if not arguments.profile:
        raise InputError("give --profile FILE, which says where the node is and what it must prove")
    inputs = parse_inputs(arguments.input)
    if arguments.csv and (arguments.json or arguments.explain or arguments.quote):
        raise InputError(
            "--csv prints an answer, so it goes with none of --json, --explain, --quote"
        )
    if arguments.quote and (not arguments.within or arguments.explain or arguments.mock):
        raise InputError("--quote needs --within, and pays for a pilot: drop --explain and --mock")
    not_proved = ("input", "column", "capability", "table", "within", "explain", "mock")
    if arguments.proof and (given := next(filter(vars(arguments).get, not_proved), None)):
        raise InputError(f"--proof does not go with --{given}")
    logic, tables = read_logic(arguments.logic), read_tables(arguments.table)
    outputs.check(
        (arguments.receipt, kinds.RECEIPT),
        (arguments.proof, kinds.PROOF),
        (arguments.plot, kinds.PLOT),
    )
    if arguments.plot:
        extras.require("plot", "matplotlib")
        from liop.showing.plots import picture_format

        picture_format(arguments.plot)
    is_inline = isinstance(logic, str) and bool(logic)
    if arguments.second_process:
        logic = _for_second_process(logic, arguments.second_process)
    with open_client(arguments) as client:
        if arguments.plot or is_inline:
            tool = client.manifest(fresh=False).tools.get(arguments.tool)
            if tool and tool.mode != "private":
                raise InputError(f"{'SQL' if is_inline else '--plot'} is for private tools only")
        if arguments.explain or arguments.quote:
            ask = client.quote if arguments.quote else client.explain
            explained = ask(
                arguments.tool,
                logic,
                epsilon=arguments.epsilon,
                within=arguments.within,
                tables=tables,
            )
            (print_json if arguments.json else _print_explanation)(explained)
            return
        if arguments.proof:
            result = client.prove(arguments.tool, logic, epsilon=arguments.epsilon)
        else:
            result = client.run(
                arguments.tool,
                logic,
                inputs=inputs,
                columns=arguments.column,
                epsilon=arguments.epsilon,
                mock=arguments.mock,
                capabilities=arguments.capability,
                within=arguments.within,
                tables=tables,
            )
    # The answer is paid for, so it is printed first, and saved even if that fails.
    try:
        print_result(result, as_json=arguments.json, as_csv=arguments.csv)
    finally:
        if result.proof:
            result.proof.save(arguments.proof)
        if arguments.receipt:
            result.receipt.save(arguments.receipt)
    if arguments.plot:
        result.plot(arguments.plot)


def _for_second_process(logic: str | bytes | Path, second: SecondProcess) -> bytes:
    from liop.analyst.preparing import SqlElsewhere
    from liop.disk.files import read_bytes

    if isinstance(logic, Path):
        logic = read_bytes(logic, limits.MAX_WASM_BYTES)
    text = logic.encode(errors="replace") if isinstance(logic, str) else logic
    return SqlElsewhere(text, second.call)


def _run_unattested(arguments: Namespace) -> None:
    import liop
    from liop.disk.files import read_bytes

    # Ignoring --mock or --explain would run the query for real.
    attested_only: tuple[str, ...] = (
        "profile",
        "key",
        "column",
        "epsilon",
        "explain",
        "mock",
        "receipt",
        "plot",
    )
    attested_only += ("within", "quote", "csv", "table", "proof")
    if not (arguments.address and arguments.logic) or any(map(vars(arguments).get, attested_only)):
        raise InputError("--unsafe-unattested takes --address, TOOL, LOGIC, --input and --json")
    text = liop.unsafe_run_unattested(
        arguments.address,
        arguments.tool,
        read_bytes(arguments.logic, limits.MAX_WASM_BYTES),
        inputs=parse_inputs(arguments.input),
    )
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = text  # v1 sends a string result bare
    if arguments.json:
        print_json({"result": value, "attested": False})
    else:
        print_value(value)


def print_result(result: "liop.Result", *, as_json: bool, as_csv: bool = False) -> None:
    if as_json:
        if result.budget_warning:
            warn(result.budget_warning)
        print_json(
            {
                "result": result.value,
                "margins": result.margins,
                "notes": result.notes,
                **({} if result.is_within is None else {"is_within": result.is_within}),
                "simulated": result.simulated,
                "mock": result.claims.mock,
                "receipt": result.claims,
            }
        )
        return
    if as_csv:
        print_csv(result.to_csv())
    else:
        print_answer(result)
    for note in (*result.notes, *result.cautions):
        warn(note)


def parse_inputs(pairs: list[str]) -> dict[str, Any]:
    inputs = {}
    for pair in pairs:
        name, _, text = pair.partition("=")
        if name in inputs:
            raise InputError(f"--input {name} is given twice")
        try:
            inputs[name] = json.loads(text)
        except (ValueError, RecursionError):
            raise InputError(
                f"--input takes NAME=JSON, and text needs its quotes: {name}='\"like this\"'"
            ) from None
    return inputs


def _print_explanation(explained: dict[str, Any]) -> None:
    tables = {name: rows for name, rows in explained.items() if isinstance(rows, list)}
    print_fields({name: value for name, value in explained.items() if name not in tables})
    for name, rows in tables.items():
        print(f"\n{name}")
        print_value(rows, "  ")


def _tools(arguments: Namespace) -> None:
    from liop.analyst.result import describe_left

    with open_client(arguments) as client:
        manifest, remaining = client.manifest(), client.remaining()
        simulated = client.attest().simulated
    if arguments.json:
        public = {"dataset": manifest.dataset, "dataset_version": manifest.dataset_version}
        tools = {"tools": manifest.tools, "columns": manifest.columns, "remaining": remaining}
        if manifest.capabilities:
            tools["capabilities"] = manifest.capabilities
        if manifest.proofs:
            tools["proofs"] = manifest.proofs
        print_json(public | tools | {"simulated": simulated})
        return
    left = {balance.tool: balance for balance in remaining}
    print(f"{manifest.dataset.name}, version {manifest.dataset_version}", "(simulated)" * simulated)
    print(printable(manifest.dataset.description))
    print_table(
        ("tool", "mode", "access", "description"),
        (
            (name, tool.mode, "yes" if name in left else "no", tool.description)
            for name, tool in manifest.tools.items()
        ),
    )
    print()
    metered = {name: balance.queries for name, balance in left.items() if balance.queries}
    print_table(
        ("column", "type", "tier", *(f"left on {name}" for name in metered), "values"),
        (
            (
                name,
                column.type,
                column.tier,
                *(queries.get(name) for queries in metered.values()),
                _domain(column.values, column.min, column.max, column.description),
            )
            for name, column in manifest.columns.items()
        ),
    )
    if grants := [(n, c) for n, tool in manifest.tools.items() for c in tool.capabilities]:
        print()
        print_table(
            ("capability", "tool", "left", "description"),
            (
                (c, n, metered.get(n, {}).get(capability_field(c)), manifest.capabilities.get(c))
                for n, c in grants
            ),
        )
    if manifest.proofs:
        from liop.sql.cubes.query import coverage, cubes_in

        print()
        cubes = cubes_in(manifest).items()
        print_table(("cube", "--proof covers"), ((name, coverage(cube)) for name, cube in cubes))
    for name, balance in left.items():
        if balance.epsilon is not None:
            print(f"\nleft on {name}: {describe_left(balance.epsilon, balance.questions)}")


def _domain(values: tuple[str, ...], low: object, high: object, description: str) -> str:
    bounds = " ".join(
        f"{word} {bound}" for word, bound in (("from", low), ("to", high)) if bound is not None
    )
    return "; ".join(filter(None, (", ".join(values), bounds, description)))
