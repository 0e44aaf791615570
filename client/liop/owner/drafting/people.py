"""Whose rows these are. A wrong guess protects rows and publishes people, so doubt stops it."""

from collections.abc import Collection

from liop.owner.drafting import identifiers, names
from liop.owner.drafting.cells import Cells
from liop.owner.reading.spellings import matches

IS_FLAG = "lower(value) IN ('0', '1', 'true', 'false', 'yes', 'no')"
HAS_DIGIT = r"regexp_matches(cell, '\d')"
_NUMBERED = matches("cell", r"\pL{1,8}[-_ ]?\d{3,}")
_TWO_NUMBERS = matches("cell", r"\d{2,3}/\d{2,3}")
# Such as R7, 007, 9f3a61 and AB/12/X, and unlike E11.9, a month or a band of ages.
_TOKEN = (
    "moment IS NULL AND (number IS NULL OR regexp_matches(cell, '^0\\d+$')) AND "
    + matches("cell", r"\pL+[-_ #.]?\d+|[\pL\d][\pL\d#/+=_-]*")
    + r" AND regexp_matches(cell, '\d') AND NOT "
    + matches("cell", r"(19|20)\d\d[-/_]?\pL*\d?\d?|\d\d?[-/]\d\d?|(\pL{3}|\d\d?)[-/ ](19|20)\d\d")
)
_MAY_NUMBER_PEOPLE = "is_whole AND moment IS NULL AND number NOT BETWEEN 1900 AND 2035"
# A scale, or a list of kinds, seldom has more values than this.
_FEW_VALUES = 12
_MOST_LISTED = 12


def find_person(
    cells: Cells, table_name: str, public: Collection[int] = (), keys: Collection[int] = ()
) -> int | None:
    """The one column that plainly names a person, if no other could. `keys` are taken for plain."""
    found = sorted({*_candidates(cells, public), *keys})
    if plain := [n for n in found if n in keys or plainly_names_people(cells, n, table_name)]:
        best = min(plain, key=lambda index: names.person_rank(cells.source.names[index]) or 0)
        own_ids = [n for n in plain if n != best and _is_own_id(cells.source.names[n])]
        is_split = any(_is_rival(cells, other, best) for other in own_ids)
        if not (is_split or has_rival(cells, best, public, keys)):
            return best
    return None


def person_in_file(cells: Cells, file_name: str, selected: str) -> int | None:
    """In a file that a SELECT reads, whose result has the person in the column `selected`."""
    named = list(enumerate(cells.source.names))
    found = [n for n in cells.indexes if cells.source.own({selected: True}, n)]
    found += [n for n, name in named if names.names_people(name, file_name)]
    ids = [n for n, name in named if names.is_id(name) and cells.share(n).values > _FEW_VALUES]
    return next(iter(found + sorted(ids, key=lambda n: cells.share(n).values)), None)


def hidden_rival(file: Cells, file_name: str, person: str, selected: Collection[str]) -> str | None:
    """A column of a SELECT's file that the result lacks, and whose rows they may really be."""

    def may_be_meant(name: str) -> bool:
        """By its name alone, since a file's cells have no types yet."""
        may_name = names.is_like_id(name) or names.is_full_name(name) or names.is_role(name)
        is_beside_staff = may_name and names.may_be_staff(person) and not names.is_setting(name)
        return is_beside_staff or names.names_people(name, file_name)

    kept = dict.fromkeys(selected, True)
    rivals = (
        name
        for index, name in enumerate(file.source.names)
        if may_be_meant(name) and not file.source.own(kept, index)
        for own in file.indexes
        if file.source.own({person: True}, own) and _is_rival(file, own, index)
    )
    return next(rivals, None)


def has_rival(
    cells: Cells, person: int, ignored: Collection[int], keys: Collection[int] = ()
) -> bool:
    others = {*_candidates(cells, ignored), *keys} - {person}
    return any(_is_rival(cells, person, other) for other in others) or any(
        _is_somebody_elses(cells, person, n) for n in cells.indexes if n not in ignored
    )


def _is_somebody_elses(cells: Cells, person: int, index: int) -> bool:
    """Many people share a surname or a birthday, but nobody has several."""
    name = cells.source.names[index]
    is_name = names.is_part_of_name(name) and names.is_identifier(name)
    if not (is_name or identifiers.is_named_birth_date(cells, index)):
        return False
    return _cuts_across(cells, person, index)


def _cuts_across(cells: Cells, person: int, index: int) -> bool:
    """Whether people have several of its values, and its values several people."""
    people, others, pairs = cells.pairs(person, index)
    return pairs > max(people, others) * 1.1


def possible_subjects(cells: Cells, person: int, ignored: Collection[int]) -> list[int]:
    """The `person` may only have made the entries, or number them. These may say for whom."""
    others = [n for n in cells.indexes if n != person and n not in ignored]
    name = cells.source.names[person]
    if names.is_bare_id(name) and cells.share(person).values == cells.share(person).rows:
        return [n for n in others if _may_be_logged(cells, n)]
    return [
        index
        for index in others
        if names.may_be_party(cells.source.names[index]) or names.may_be_staff(name)
        if _is_unexplained(cells, index) and _cuts_across(cells, person, index)
        if not (counts_within(cells, person, index) or _is_in_diary(cells, person, index))
    ]


def _may_be_logged(cells: Cells, index: int) -> bool:
    """Whether the rows may be a log about its values. Nobody has many ages, or both sexes."""
    filled = cells.share(index)
    if filled.values < 2 or filled.rows < 1.5 * filled.values or not _is_unexplained(cells, index):
        return False
    traits = {n: names.values_of_one_person(name) for n, name in enumerate(cells.source.names)}
    return not traits[index] and not any(
        cells.pairs(index, other)[2] > min(most * filled.values, 0.8 * filled.rows)
        for other, most in traits.items()
        if most
    )


def _is_unexplained(cells: Cells, index: int) -> bool:
    """Words or whole numbers, under a name that does not say what else than people they are."""
    name = cells.source.names[index]
    if names.is_about_things(name):
        return False
    if cells.share(index, f"{IS_FLAG} OR lower(value) IN ('y', 'n')").is_all:
        return False
    is_quantity = names.is_quantity(name) and not names.may_be_party(name)
    may_number = not is_quantity and cells.share(index, _MAY_NUMBER_PEOPLE).is_most
    return may_number or cells.share(index, f"NOT {HAS_DIGIT}").is_most


def _is_in_diary(cells: Cells, person: int, index: int) -> bool:
    """Numbers, where people share their days and each has at most one row for a day."""
    if names.may_be_party(cells.source.names[index]) or not cells.share(index, HAS_DIGIT).is_most:
        return False
    return any(
        cells.pairs(person, day)[2] == cells.rows >= 5 * cells.share(day).values
        for day, name in enumerate(cells.source.names)
        if names.is_time(name) or names.is_period(name)
    )


def whose_rows(cells: Cells, table_name: str, public: Collection[int] = ()) -> str:
    """The question for the owner."""
    columns = _candidates(cells, public)
    others = [n for person in columns for n in possible_subjects(cells, person, public)]
    columns = list(dict.fromkeys([*columns, *others]))
    columns.sort(key=lambda index: not plainly_names_people(cells, index, table_name))
    listed = ", ".join(
        f"{cells.source.names[index]!r} ({cells.share(index).values:,} values)"
        for index in columns[:_MOST_LISTED]
    )
    found = f"These columns could say: {listed}" if listed else "No column seems to say"
    return f"{cells.source.label}: whose are its {cells.rows:,} rows? {found}"


def _candidates(cells: Cells, public: Collection[int]) -> list[int]:
    return [n for n in cells.indexes if n not in public and could_name_people(cells, n)]


def doubts_about_rows(cells: Cells) -> list[str]:
    """For an owner who says that each row is one person."""
    return [
        f"column {name!r} has values that recur; if it says whose row it is, give --person, "
        "or rows are protected and people are not"
        for index, name in enumerate(cells.source.names)
        if cells.share(index).rows >= 1.5 * cells.share(index).values
        and could_name_people(cells, index)
    ]


def could_name_people(cells: Cells, index: int) -> bool:
    name, filled = cells.source.names[index], cells.share(index)
    is_flag = cells.share(index, IS_FLAG).is_all
    if not filled.rows or (is_flag and filled.rows > 2):
        return False
    if names.person_rank(name) is not None:
        return True
    is_shared = names.is_vocabulary(name) or names.is_period(name) or names.is_part_of_name(name)
    if filled.values == 1 or is_shared:
        return False
    return (
        _says_it_identifies(cells, index)
        or (cells.share(index, _NUMBERED).is_most and filled.values > 2)
        or _holds_tokens(cells, index)
        or _holds_serials(cells, index)
        or _holds_labelling_numbers(cells, index)
    )


def is_only_a_code(cells: Cells, index: int) -> bool:
    """Numbers or a code, which only their shape likens to an identifier."""
    is_coded = names.is_code(cells.source.names[index]) or cells.share(index, "is_whole").is_most
    return is_coded and could_name_people(cells, index) and not _says_it_identifies(cells, index)


def counts_within(cells: Cells, whole: int, index: int) -> bool:
    """As `visit_number` and `line_no` do: from 1, and without gaps, in nearly each of `whole`."""
    if names.says_who(cells.source.names[index]):
        return False
    runs, longest, reaching = cells.database.row(
        "SELECT avg((low <= 1 AND high - low + 1 = seen)::INT), max(top), avg((high = top)::INT) "
        "FROM (SELECT min(n) AS low, max(n) AS high, count(DISTINCT n) AS seen, "
        f"max(max(n)) OVER () AS top FROM (SELECT c{whole} AS own, TRY_CAST(c{index} AS INT) AS n "
        f"FROM {cells.table}) WHERE n IS NOT NULL GROUP BY own)"
    )
    # Each nurse may see all of residents 1 to 40.
    return bool(runs and runs >= 0.9 and (longest <= _FEW_VALUES or reaching < 0.5))


def _says_it_identifies(cells: Cells, index: int) -> bool:
    """By its name, or by values that only people have, and not merely by the shape of a code."""
    name = cells.source.names[index]
    return (
        names.person_rank(name) is not None
        or _is_named_like_id(cells, index)
        or names.is_full_name(name)
        or cells.share(index, identifiers.LOOKS_PERSONAL).values > 1
        or identifiers.holds_personal_names(cells, index)
    )


def _is_named_like_id(cells: Cells, index: int) -> bool:
    name = cells.source.names[index]
    if names.is_row_number(name) and cells.share(index, "number < 100").is_all:
        return False  # a place within something, as that of a line in an order
    if names.is_id(name):
        return True
    if cells.share(index, "number <> trunc(number)").part > 0.5:
        return False
    is_numeric_code = names.is_code(name) and cells.share(index, "is_whole").is_most
    is_faint = names.is_faintly_like_id(name) and not names.is_amount(name)
    is_faint = is_faint or (is_numeric_code and not name.isalpha())
    has_many = cells.share(index).values > _FEW_VALUES
    return names.is_like_id(name) or names.is_role(name) or (is_faint and has_many)


def _holds_tokens(cells: Cells, index: int) -> bool:
    """Short ones must begin alike, which the codes of diagnoses do not."""
    tokens = cells.share(index, _TOKEN)
    if not tokens.is_most or tokens.values <= _FEW_VALUES:
        return False
    is_pair = cells.share(index, _TWO_NUMBERS).is_most
    if is_pair and names.is_blood_pressure(cells.source.names[index]):
        return False
    initials = cells.commonest("regexp_extract(cell, '^\\pL?')")[index]
    return len(initials) <= 3 or cells.share(index, "length(cell) > 4").is_most


def _holds_labelling_numbers(cells: Cells, index: int) -> bool:
    """A quantity is round, or varies in length and fills its range."""
    name, large = cells.source.names[index], cells.share(index, "is_whole AND number >= 100")
    if large.part < 0.9 or large.values < 3 or names.is_amount(name) or names.is_year(name):
        return False
    is_dated = cells.share(index, "moment IS NOT NULL OR number BETWEEN 1900 AND 2035").part > 0.95
    if is_dated or cells.share(index, "number % 5 = 0").is_most:
        return False
    span, digits, usual = cells.database.row(
        "SELECT max(span), arg_max(digits, rows), max(rows) FROM (SELECT length(cell) AS digits, "
        "max(number) - min(number) AS span, sum(rows) AS rows "
        f"FROM {cells.values} WHERE col = {index} AND is_whole GROUP BY ALL)"
    )
    if digits > 3 and usual >= 0.95 * cells.share(index).rows:
        return True
    is_scattered = _FEW_VALUES < large.values < span / 5 and large.rows >= 3 * large.values
    return is_scattered and not names.is_code(name)


def _holds_serials(cells: Cells, index: int) -> bool:
    """Long numbers of one length, unlike SNOMED's codes."""
    is_dated = cells.share(index, "moment IS NOT NULL").is_most
    if is_dated or not identifiers.holds_long_numbers(cells, index):
        return False
    lengths = cells.commonest("length(cell)::VARCHAR")[index]
    return max(lengths.values()) >= 0.9 * sum(lengths.values())


def _is_own_id(name: str) -> bool:
    """Such as `patient_id`, and unlike `email`."""
    return names.person_rank(name) in (0, 1, 2)


def plainly_names_people(cells: Cells, index: int, table_name: str) -> bool:
    name = cells.source.names[index]
    if not names.names_people(name, table_name) or cells.share(index).rows <= cells.rows / 2:
        return False
    if not names.is_bare_noun(name):
        return True
    # `subject` may be taught at school, and `customer` may be "retail" or "trade".
    numbered = cells.share(index, HAS_DIGIT)
    return numbered.is_most or identifiers.holds_personal_names(cells, index)


def _is_rival(cells: Cells, person: int, other: int) -> bool:
    """Whether `other` gathers rows that `person` keeps apart, so that they may be one person's."""
    people, others, pairs = cells.pairs(person, other)
    name = cells.source.names[other]
    if pairs == others:
        return False
    # Two people may share a number by chance or by mistake, and a few may share a name.
    most = cells.most_beside_one(person, other)
    if names.is_identifier(name) and not _is_own_id(name):
        has_many_rows = people < cells.share(person).rows
        is_persons_own = pairs <= people * 1.1 and (has_many_rows or pairs < others * 1.5)
        if is_persons_own and names.person_rank(name) is not None:
            return most > 2 or pairs > others * 1.02
        if is_persons_own:
            return most > _FEW_VALUES and not has_many_rows
    is_gathering = _is_own_id(name) or most > 2 or pairs > others * 1.02
    return is_gathering and not counts_within(cells, person, other)
