"""The shield's two gates: `admit` before any charge, and `release` after the run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from liop_enclave.tools.screened import guardian
from liop_enclave.tools.screened.selection import Selection, fields_of, names_of, select
from liop_enclave.tools.screened.shield import schemas
from liop_enclave.tools.screened.shield.egress import Inspection, check_length
from liop_enclave.tools.screened.shield.forbidden_keys import ForbiddenKeys
from liop_enclave.tools.screened.shield.rows import RowShapes
from liop_enclave.tools.screened.shield.small_tables import add_noise, noise_parameters
from liop_enclave.tools.screened.shield.survey import Surveyor, columns_named
from liop_enclave.tools.screened.shield.values import parse_inputs, parse_output, strings_in, write
from liop_enclave.tools.screened.shield.vocabulary import Terms, Vocabulary, dictionary_terms
from liop_enclave.tools.screened.shield.words import words_of
from liop_enclave.workers import Pool
from liop_protocol.errors import FormatError, RefusedError, Rule
from liop_protocol.logic import Logic, parse_logic
from liop_protocol.stored.policy import Policy, Tool
from liop_protocol.stored.screened_policy import plain_inputs


@dataclass(frozen=True)
class Clearance:
    """What one request may run, see and say. It follows from public facts alone."""

    tool: Tool
    logic: Logic
    inputs: str
    selection: Selection
    # The same columns, by the names of their fields.
    columns: tuple[str, ...]
    vocabulary: Vocabulary
    taint_checked: bool


@dataclass(frozen=True)
class ScreenedOutput:
    output: str
    # The small-table noise's public parameters, if it was applied.
    noise: dict[str, float] | None


class Shield:
    def __init__(self, policy: Policy, pool: Pool, public_texts: Collection[str] = ()) -> None:
        for name, tool in policy.tools.items():
            schemas.check_schema(tool.input_schema, f"tools.{name}.input_schema")
            schemas.check_schema(tool.output_schema, f"tools.{name}.output_schema")
        self._pool = pool
        self._columns = policy.columns
        self._dataset = policy.dataset
        self._tiers = names_of(policy.dataset)
        labels = (label for column in policy.columns.values() for label in column.values)
        self._categories = frozenset((*labels, *public_texts))
        self._column_words = frozenset(
            word for name, hidden in self._tiers.items() if not hidden for word in words_of(name)
        )
        self._terms = dictionary_terms(self._tiers, self._categories)
        self._keys = ForbiddenKeys(policy, self._column_words)
        self._shapes = RowShapes(policy.dataset)
        self._surveyor = Surveyor(policy.dataset, pool)

    async def admit(
        self,
        tool: Tool,
        logic: bytes,
        inputs: str,
        columns: Sequence[str] | None,
        *,
        watchdog: bool = False,
        files: bool = False,
        mock: bool = False,
    ) -> Clearance:
        """Decide whether the logic may run, and on which columns. No row is involved."""
        input_strings = set(strings_in(parse_inputs(inputs)))
        inputs = inputs if tool.unsafe_any_logic else plain_inputs(inputs)
        chosen = _choose_logic(tool, logic)
        await self._require_approval(tool, chosen, inputs, waived=mock or tool.unsafe_any_logic)
        guardian.check(chosen, watchdog=watchdog, files=files)
        if files:
            if chosen.kind != "wasm":
                raise RefusedError(
                    Rule.BAD_REQUEST,
                    "JavaScript cannot read a capability's files. Send a WASI module, "
                    "or list no capability.",
                )
            # A program about files names columns only by accident, as `message` does `age`.
            columns = columns or ()
        if columns is not None:
            self._check_declared(columns, chosen)
        survey = await self._surveyor.survey(chosen)
        if objection := survey.watchdog_objection if watchdog else survey.objection:
            raise RefusedError(Rule.INFORMATION_FLOW, objection)

        names, is_script = set(columns or ()), chosen.kind == "javascript"
        named = survey.names | columns_named(input_strings, self._tiers)
        # Vetted logic gets the columns that it names, or the caller could steer it by the others.
        if not (mock or tool.unsafe_any_logic):
            self._require_named(names, named)
        if columns is None or not tool.unsafe_any_logic:
            names |= named
        elif is_script and len(self._dataset.tables) > 1:
            names |= named & self._dataset.tables.keys()
        selection = select(self._dataset, names, pseudonyms=is_script)
        # Logic that pays for files alone does not learn a row count either.
        if not selection and not files:
            selection = dict.fromkeys(self._dataset.tables, ())
        return Clearance(
            tool,
            chosen,
            inputs,
            selection,
            fields_of(self._dataset, selection),
            Vocabulary(
                self._categories, (self._terms, survey.terms, Terms(input_strings)), survey.text
            ),
            survey.taint_checked,
        )

    def release(
        self,
        clearance: Clearance,
        output: str,
        *,
        rows: int,
        people: int,
        other_sizes: Collection[int] = (),
    ) -> ScreenedOutput:
        """Write the guest's output again, or refuse it with a message that quotes none of it."""
        tool = clearance.tool
        small = people < tool.small_table_threshold
        inspection = Inspection(tool, clearance.vocabulary, self._keys, self._column_words, small)
        result = inspection.inspect(parse_output(output))
        self._shapes.refuse_rows(result, clearance.selection, {rows, people, *other_sizes})
        if small:
            result = add_noise(result, tool, rows)
        text = write(result)
        check_length(len(text.encode()), tool)
        if tool.output_schema is not None:
            schemas.check_output(tool.output_schema, text)
        return ScreenedOutput(text, noise_parameters(tool) if small else None)

    async def _require_approval(self, tool: Tool, logic: Logic, inputs: str, waived: bool) -> None:
        """Inputs need it as logic does: two thresholds a year apart can single out a person."""
        image_id, approved = logic.image_id.hex(), tool.approved_logic or ()
        if f"{image_id} {inputs}" in approved:
            return
        if not (waived or tool.logic is not None or image_id in approved):
            raise _unapproved(tool, image_id, inputs, "this logic, or not with these inputs")
        if tool.input_schema is not None:
            unnamed = await schemas.check_inputs(tool.input_schema, inputs, self._pool)
            if unnamed and not waived:
                what = f"the input {unnamed}, which the tool's schema does not name"
                raise _unapproved(tool, image_id, inputs, what)
        elif inputs != "{}" and not waived:
            raise _unapproved(tool, image_id, inputs, "these inputs")

    def _require_named(self, declared: set[str], named: Collection[str]) -> None:
        own = fields_of(self._dataset, select(self._dataset, named, pseudonyms=True))
        if others := declared.difference(own):
            raise RefusedError(
                Rule.NOT_APPROVED,
                f"Approved logic gets only the columns that it names, and {min(others)!r} is not "
                "among them. Name it in a string in the logic, and have that approved.",
            )

    def _check_declared(self, columns: Sequence[str], logic: Logic) -> None:
        for name in columns:
            if name not in self._columns:
                raise RefusedError(
                    Rule.BAD_REQUEST,
                    f"The request declares the column {name[:128]!a}, "
                    "which the data dictionary does not list."
                    + " Write it as TABLE.COLUMN."
                    * (len(self._dataset.tables) > 1),
                )
            if logic.kind == "wasm" and self._tiers[name]:
                raise RefusedError(
                    Rule.INFORMATION_FLOW,
                    f"A wasm module cannot read the forbidden column {name!r}. Leave it out, "
                    "or send JavaScript, which can count and group by its pseudonyms.",
                )


def _choose_logic(tool: Tool, sent: bytes) -> Logic:
    try:
        logic = parse_logic(sent)
    except FormatError as error:
        raise RefusedError(Rule.BAD_REQUEST, str(error)) from None
    if tool.logic is not None:
        own = parse_logic(tool.logic.encode())
        if logic.code and logic != own:
            raise RefusedError(
                Rule.NOT_APPROVED, "This tool runs its owner's logic. Send inputs and no logic."
            )
        return own
    if not logic.code:
        raise RefusedError(Rule.BAD_REQUEST, "This tool needs logic: JavaScript or a wasm module.")
    return logic


def _unapproved(tool: Tool, image_id: str, inputs: str, what: str) -> RefusedError:
    if tool.logic is not None:
        request = "the inputs that you need, to allow in the tool's `input_schema`"
    elif inputs == "{}":
        request = "this exact logic as a file, to read and pass to `liop approve`"
    else:
        request = (
            "this exact logic as a file, and your inputs, to read and pass to "
            "`liop approve FILE --input NAME=JSON` or to allow in the tool's `input_schema`"
        )
    return RefusedError(
        Rule.NOT_APPROVED,
        f"The owner has not approved {what}. Send the owner {request}. The logic's image id is "
        f"{image_id}. Until then you can run it on mock rows, free of charge (--mock, or "
        "LiopTrial).",
    )
