"""What each key of [source] bears on. One that is not named here may change any row or cell."""

_VOUCHING = frozenset({"rows_from", "about_nobody", "unsafe_trust_select"})
# These let a file pass that would otherwise be refused.
_ADMITTING = frozenset({"skipped_hashes", "read_hidden_rows", "multiline_cells"})
# These say where a file has its cells, and not which rows count or what they mean.
_LAYOUT = frozenset({"encoding", "sheet", "columns", "header", "skip_lines", "delimiter"})

# Another SELECT has types of its own, and is unchecked.
OF_ONE_SELECT = _VOUCHING | {"types"}
# A seal may go without these, since they choose no row and change no cell by themselves.
MAY_LAPSE = OF_ONE_SELECT | _ADMITTING
# Rows that are stored would be the same under another value of these.
MAY_CHANGE = _VOUCHING | _ADMITTING | _LAYOUT | {"keep_other_people", "needs_header"}
