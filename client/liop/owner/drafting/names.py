"""What a column's name suggests. These lists are mostly English, and only a first guess."""

import re
from collections.abc import Sequence
from functools import cache

_PEOPLE = (
    "person|patient|user|customer|client|member|employee|subject|participant|student|"
    "respondent|individual|subscriber|beneficiary|donor|applicant|visitor"
)
_NUMBERED = "( ?(id|uuid|guid|key|no|nr|nbr|num|number|code|ref))?( \\d+)?"
_PERSONAL_NUMBERS = "ssn|social security|mrn|medical record|nhs|passport|national id|tax id"

# Best first.
_PERSON = (
    rf"({_PEOPLE}){_NUMBERED}",
    rf".* ({_PEOPLE}) (id|uuid|key|number)|(mrn|pid|uid){_NUMBERED}",
    r"id|uuid|guid",
    rf"({_PERSONAL_NUMBERS}|e ?mail( address)?|user ?name|account){_NUMBERED}",
)
_IDENTIFIER = (
    rf"(.* )?({_PERSONAL_NUMBERS}|uuid|guid|drivers|licen[cs]e|iban|imei|credit card|"
    r"e ?mail|(tele)?phone|mobile|fax|address|street|ip|password|token|"
    r"lat|latitude|lon|lng|longitude|dob|birth ?(date|day)|date of birth|initials|"
    rf"(sur|fore)name|maiden|"
    rf"(first|last|middle|full|given|family|maiden|nick|user|{_PEOPLE}) ?name)"
    rf"{_NUMBERED}|first|last|middle|name|(.* )?(account|card) (no|num|number)|"
    r"person source value"
)
_LABEL = r"(.* )?(id|key|name)( \d+)?"
_ID = r"(.* )?(id|uuid|guid|key|no|nr|nbr|ref)( \d+)?|record|case|(record|case|study) ?(id|number)"
_VOCABULARY = (
    r"(.* )?(zip|zcta|postal|plz|postleitzahl|fips|concept( id)?|snomed( ct)?( id)?|sctid|"
    r"icd|loinc|cpt|hcpcs|rxnorm|rxcui|ndc|drg|naics|isco)( ?\d+)?( cm)?"
)
_CODE = rf"{_VOCABULARY}|.*code( \d+)?|code .*|.* cd|.* source value"
_NUMBER = "no|nr|nbr|num|number|nummer|numer|n[uú]m[eé]ro"
# `num_items`, `number_of_beds` and `value_as_number` are quantities.
_LIKE_ID = (
    r"(.* )?(ids?|uid|uuid|guid|ident\w*|pseudonym|hash|token|reference|[fp]k)( .*)?"
    rf"|.*(?<!\bas) ({_NUMBER})( \d+)?|({_NUMBER}) (?!of ).*[^s]"
)
# As most English words for people end: resident, tenant, payee, driver, debtor, dentist.
_DOER = r"\w{3,}((?<![mc])ent|ant|ee|(?<!numb)er|or|ian|ist)"
_FAINTLY_LIKE_ID = (
    rf"(.* )?(\w{{3,}}((?<![aou])id|{_NUMBER})|({_DOER}|{_PEOPLE})( ?(key|code|name))?)( \d+)?"
)
_ROLES = (
    "resident|tenant|occupant|inmate|pupil|child|guest|passenger|driver|worker|claimant|payee|"
    "borrower|voter|player|author|owner|login|handle"
)
_SETTINGS = (
    "location|site|organi[sz]ation|provider|payer|clerk|merchant|supplier|carrier|region|country|"
    "city|zone|store|shop|branch|warehouse|station|route|flight|hospital|clinic|facility|ward|"
    "department|school|course|class|section|product|item|sku|category|brand|plan|campaign|"
    "promo(tion)?|coupon|page|video|movie|track|drug|medication|procedure|diagnosis|test|browser"
)
_KINDS = (
    "type|kind|status|state|stage|step|event|action|activity|reason|outcome|result|mode|method|"
    "measure(ment)?|metric|vital|sign|service|condition|title|topic|description|channel|source|"
    "device|platform|os|app|feature|screen|url|path|query|tag|genre|language|currency|level|tier|"
    "priority|rating|segment|variant|group|project|task|shift|role|team|colou?r|size|unit|(week)?day|"
    "referr?er|locale|medium|endpoint|direction|set|mood|meal|sentiment|payment|version|domain"
)
_MEASURES = "value|score|reading|load|rate|temp(erature)?|height|qty|quantity"
_QUANTITIES = (
    "age|duration|length|distance|depth|width|speed|latency|tenure|rank|position|grade|dose|"
    "discount|fee|tip|tax|bonus|percent|pct|n|num|min|max|avg|mean|sum|hour|minute|sec|dow|"
    "ms|kg|mg|ml|cm|km|kb|mb|gb|bpm|kcal|bmi|[sd]?bp|pulse"
)
_BIRTH = (
    r"(.* )?(dob|d o b|born|b ?day|bdate)( .*)?|.*(birth|brth|geb(urt|oor|oren| dat)|naiss|nacim|"
    r"nasc|urodz|f[oø]dsel|födelse|рожден|出生|生年月日|생년월일).*"
)
_DATE = r"(.* )?(dt|fecha)( .*)?|.*(?<!up)(?<!candi)date|date .*|.* date .*|.*datum.*"
_TIME = r"(.* )?(day|time|timestamp|datetime|ts|when|start|end|created|updated)|.* (at|on)"
_AMOUNT = (
    r"(.* )?(salary|income|wages?|pay|amount|price|cost|charges?|revenue|sales|balance|total|"
    r"count|population|bytes|size|weight|volume|budget|spend|expenses|assets|usd|eur|gbp)( .*)?"
)
_FREE_TEXT = r"(.* )?(notes?|comments?|remarks?|message|text|feedback|narrative|summary|bio)"


@cache
def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z0-9])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def _is(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, _words(name)))


def person_rank(name: str) -> int | None:
    """How likely the column is to say whose row it is; 0 is the likeliest."""
    return next((rank for rank, pattern in enumerate(_PERSON) if _is(pattern, name)), None)


def names_people(name: str, table_name: str) -> bool:
    """`id` numbers the rows, so it names people only in a table of people."""
    if is_bare_id(name):
        return is_table_of_people(table_name)
    return person_rank(name) is not None and not _is("account.*", name)


def is_own_id_of_person(name: str) -> bool:
    """If each row is one person. People may share an account, or the patient who referred them."""
    return _is(rf"{_PERSON[0]}|{_PERSON[2]}|(mrn|pid|uid|{_PERSONAL_NUMBERS}){_NUMBERED}", name)


def is_time_of_event(name: str) -> bool:
    return is_time(name) and not is_birth(name)


def is_table_of_people(table_name: str) -> bool:
    return _is(rf"(.* )?(({_PEOPLE})s?|people)( \d+)*", table_name)


def stems(names: Sequence[str]) -> list[str]:
    """A table's column names as words, without a short prefix that all have, as in `o_custkey`.

    A column with no heading has no say, since one person's blank cell can make one.
    """
    parts = [_words(name).partition(" ") for name in names if not is_unnamed(name)]
    prefixes = {first for first, _, _ in parts}
    has_prefix = len(prefixes) == 1 < len(parts) and len(parts[0][0]) <= 3
    prefix = f"{parts[0][0]} " if has_prefix and all(rest for _, _, rest in parts) else ""
    return [_words(name).removeprefix(prefix) for name in names]


def may_be_key(stem: str) -> bool:
    return is_id(stem) or _is(r".*\w{3}(key|id)|.* (num|number)", stem)


def ends_like_key(stem: str) -> bool:
    """Unlike `new_patient` and `miles_to_store`, which may be a flag or a quantity."""
    return is_code(stem) or _is(rf".*(id|key|ref|{_NUMBER})( \d+)?", stem)


def refers_to(stem: str, key_stem: str, table_name: str) -> int:
    """How plainly a column's name points at a table's key: 2, 1 with words in front, or 0."""
    thing = _words(table_name).rpartition(" ")[2]
    things = {thing, thing.removesuffix("s"), thing.removesuffix("es"), re.sub("ies$", "y", thing)}
    wanted = rf"({'|'.join(things)})( ?(id|uuid|key|code|no|number))?"
    if person_rank(key_stem) == 0 and not (is_table_of_people(table_name) or _is(wanted, key_stem)):
        wanted = key_stem.replace(" ", " ?")  # `visit_id` does not mean `visits.patient_id`
    elif not _is(r"id|uuid|guid|key|pk|code|no|number|name", key_stem):
        wanted += "|" + key_stem.replace(" ", " ?")
    return 2 if _is(wanted, stem) else int(_is(rf".* ({wanted})", stem))


def is_named_after(stem: str, table_name: str) -> bool:
    """As `visit_id` is after `visits_2024`, and `custkey` after `customer`."""
    table_name = re.sub(r"( \d+)+$", "", _words(table_name))
    short = re.fullmatch(r"(\w{3,}?) ?(id|uuid|key|no|num|number)", stem)
    is_short = short and table_name.rpartition(" ")[2].startswith(short[1])
    return bool(is_short or refers_to(stem, "id", table_name))


def is_row_number(stem: str) -> bool:
    return _is(rf"(row|line|index|idx|seq|sequence|serial){_NUMBERED}", stem)


def is_setting(name: str) -> bool:
    """What people get, or where, by whom or at whose cost. Any other name leaves the doubt."""
    return _is(rf"(.* )?({_SETTINGS})( ?(id|key|code|no|number|name))?", name)


def is_about_things(name: str) -> bool:
    """Its words name no person."""
    is_kind = _is(rf"(.* )?({_KINDS})( name)?", name)
    return is_kind or is_setting(name) or is_code(name) or is_period(name) or is_free_text(name)


def may_be_party(name: str) -> bool:
    """As `given_to`, `recipient` and `tenant` may be."""
    is_named = _is(r"(.* )?(to|for|by|whom?|\w{3,}(ient|ee)|\w{2,}(ant|ident))", name)
    return is_named and not (is_about_things(name) or is_time(name) or is_amount(name))


def may_be_staff(name: str) -> bool:
    """So may whoever has a word in front, as in `team_member_id` and `treating_person_id`."""
    return _is(rf"(.* )?(user|employee|uid|e ?mail|username).*|.* ({_PEOPLE}) .*", name)


def is_bare_id(name: str) -> bool:
    return _is(_PERSON[2], name)


def values_of_one_person(name: str) -> float:
    """The most that people have of it on average, over some years; 0 if it is no such trait."""
    if _is(r"(.* )?(sex|gender)", name) or is_birth(name):
        return 1.2
    return 5 if _is(r"age( .*)?", name) else 0


def is_bare_noun(name: str) -> bool:
    return _is(_PEOPLE, name)


def is_id(name: str) -> bool:
    return _is(_ID, name) or _is(rf"({_PEOPLE}) ?(id|number)", name)


def is_like_id(name: str) -> bool:
    return is_id(name) or "#" in (name[:1], name[-1:]) or _is(_LIKE_ID, name)


def is_faintly_like_id(name: str) -> bool:
    """As `residentid` and `tenant` are, but also `lipid` and `quarter`."""
    return _is(_FAINTLY_LIKE_ID, name)


def is_role(name: str) -> bool:
    """Its few values may be people, unlike those of `gender` or `smoker`."""
    return _is(rf"({_ROLES})( ?(key|code|name))?", name)


def says_who(name: str) -> bool:
    """Unlike `visit_number`, it is no name for a place in a list."""
    return is_label(name) or is_identifier(name) or _is(rf"(.* )?({_DOER}|{_PEOPLE})( .*)?", name)


def is_any_tables_key(stem: str) -> bool:
    """It does not say what it identifies."""
    return is_row_number(stem) or _is(rf"id|uuid|guid|key|pk|code|ref|name|{_NUMBER}", stem)


def is_full_name(name: str) -> bool:
    return _is(rf"((full|{_PEOPLE}) ?)?name", name)


def is_part_of_name(name: str) -> bool:
    return _is(r"(.* )?(first|last|middle|given|family|maiden|sur|nick|fore)( ?name)?", name)


def is_telephone(name: str) -> bool:
    return _is(r".*(phone|mobile|fax).*|(.* )?tel( .*)?", name)


def is_birth(name: str) -> bool:
    return _is(_BIRTH, name) and not is_amount(name) and not is_code(name)


def is_date(name: str) -> bool:
    return _is(_DATE, name)


def is_time(name: str) -> bool:
    return _is(_TIME, name) or is_date(name)


def is_year(name: str) -> bool:
    return _is(r".*(year|jahr|ann[eé]e|año).*|(.* )?(yr|fy|yob)( .*)?", name)


def is_period(name: str) -> bool:
    return _is(r"(.* )?(year|fy|term|semester|season|quarter|month|week|period|cohort)", name)


def is_blood_pressure(name: str) -> bool:
    return _is(r"(.* )?(bp|blood pressure)( .*)?", name)


def is_amount(name: str) -> bool:
    return _is(_AMOUNT, name)


def is_quantity(name: str) -> bool:
    """Its numbers are nobody's. A plural, such as `clicks`, says what is counted."""
    is_listed = _is(rf"(.* )?({_MEASURES}|{_QUANTITIES}|\w+[^isu]s)( .*)?", name)
    return is_listed or is_row_number(name) or is_amount(name) or is_time(name) or is_year(name)


def is_usual_heading(name: str) -> bool:
    """Less plainly than a familiar one, since it may be a value too."""
    is_listed = _is(rf"(.* )?({_MEASURES}|room|floor|label|\w)", name)
    return is_listed or is_about_things(name) or is_identifier(name) or is_role(name)


def is_familiar(name: str) -> bool:
    """A heading that would make a strange value."""
    return (
        person_rank(name) is not None
        or is_id(name)
        or _is(r"(.* )?(name|date|age|sex|gender)", name)
    )


def is_identifier(name: str) -> bool:
    return _is(_IDENTIFIER, name) or person_rank(name) is not None


def may_hold_ids(name: str) -> bool:
    return is_identifier(name) or is_like_id(name)


def is_label(name: str) -> bool:
    """An identifier of something, which may be a shop as well as a person."""
    return _is(_LABEL, name)


def is_code(name: str) -> bool:
    """Digits here are no quantity."""
    return _is(_CODE, name)


def is_vocabulary(name: str) -> bool:
    """Codes that stand for things, as a `resident_code` may not."""
    known = rf"({_VOCABULARY})( ?(code|cd|num|number))?|(.* )?post ?code|code|.* source value"
    return _is(known, name) and not is_identifier(name)


def is_free_text(name: str) -> bool:
    return _is(_FREE_TEXT, name)


def is_unnamed(name: str) -> bool:
    return _is(r"(column|unnamed) \d+", name)
