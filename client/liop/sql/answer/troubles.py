"""What to say of the people with whom a program had trouble. Their counts are noised too."""

from collections.abc import Sequence

from msgspec import Struct

from liop_protocol.stored.programs import Program, Trouble

_NOTES = {
    Trouble.FAILED: "The program of {name} failed for about {people}, who so have no rows in it. "
    "The margins allow for that. A run on mock rows shows its errors.",
    Trouble.EXHAUSTED: "The program of {name} ran out of fuel or memory for about {people}, who so "
    "have no rows in it. The margins allow for that. Its header can set `fuel`, `fuel_per_row` "
    "and `heap_kb`.",
    Trouble.PASSED_OVER: "The program of {name} fails without a row in {for_each}, so it gave no "
    "rows for about {people}. The margins allow for that.",
    Trouble.FORCED: "For about {people}, the program of {name} gave more rows, or other values, "
    "than its header declares. The answer is of what was kept within the header's limits.",
}


class Troubles(Struct, frozen=True):
    # Each is a noised count of people, by program and then by kind.
    counts: Sequence[float]
    deviation: float
    # What noise alone seldom passes.
    bar: float

    def read(self, programs: Sequence[Program]) -> tuple[float, list[str]]:
        """How many people may lack their rows, and the notes."""
        lacking, notes = 0.0, []
        cases = [(program, kind) for program in programs for kind in Trouble]
        for (program, kind), count in zip(cases, self.counts, strict=True):
            if count >= max(0.5, self.bar):
                people = f"{count:,.0f} {'person' if count < 1.5 else 'people'}"
                names = {"name": program.name, "for_each": program.for_each, "people": people}
                notes.append(_NOTES[kind].format(**names))
                lacking += (count + self.deviation) * (kind is not Trouble.FORCED)
        if not lacking and self.bar >= 1:
            notes.append(
                "The noised count of people for whom a program failed cannot be told from 0. "
                f"Up to about {self.bar:,.0f} could go unseen, and the margins leave them out."
            )
        return lacking, notes
