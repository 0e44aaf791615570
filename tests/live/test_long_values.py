"""No fed value is cut at `max_bytes` unasked, and a later policy can make room for longer ones."""

import io

import pytest

import liop
from liop_simulator.node import SimulatedNode
from tests.support.bundles import opened
from tests.support.live import PRIVATE, parse_policy

pytestmark = pytest.mark.slow

LISTED, LONG = "a listed long one", "SNOMED-73211009"


def policy(size):
    return parse_policy(
        f'{PRIVATE}[columns]\nhost = {{ type = "text", tier = "forbidden" }}\n'
        f'code = {{ type = "category", values = ["{LISTED}"], max_bytes = {size} }}\n'
    )


def rows(*codes):
    return [{"host": code, "code": code} for code in codes]


def codes_in(bundle, key):
    table = opened(bundle.read_bytes(), key).tables["readings"]
    words = [table.values[f"code\0{n}"] for n in range(2)]
    spelled = (b"".join(word[8 * n :][:8] for word in words) for n in range(table.rows))
    return [one.rstrip(b"\0").decode() for one in spelled]


def test_a_value_that_would_be_cut_is_refused(tmp_path):
    with SimulatedNode(rows("E11", LONG), policy(8), tmp_path) as node:
        with liop.Feed(node.owner_profile, every_seconds=0.3) as feed:
            for deliver in (feed.append, feed.replace):
                with pytest.raises(liop.InputError, match="row 2: its 'code' is longer"):
                    deliver(rows("12345678", LONG))
            with pytest.raises(liop.InputError, match="--drop-fed-values"):
                list(feed.pipe(io.BytesIO(f"host,code\na,I10\nb,{LONG}\n".encode())))
            assert feed.append(rows(LISTED)).table_rows == 4
            (file := tmp_path / "all.csv").write_text(f"host,code\na,E11\nb,{LONG}\n")
            assert "only the first 7 bytes" in feed.replace(file).warnings[-1]
        with liop.Feed(node.owner_profile, drop_fed_values=True) as feed:
            assert "only the first 7 bytes" in feed.append(rows(LONG)).warnings[-1]
        with pytest.raises(liop.InputError, match="were cut short"):
            node.seal(rows("E11", LONG), policy(16))


@pytest.mark.parametrize("sealed", ["E11", LONG])
def test_max_bytes_can_be_raised_for_rows_that_were_fed(tmp_path, sealed):
    bundle = tmp_path / "folded"
    with SimulatedNode(rows(sealed), policy(8), tmp_path / "state") as node:
        with liop.Feed(node.owner_profile) as feed:
            feed.append(rows("12345678"))
        if sealed == LONG:
            with pytest.raises(liop.InputError, match="fold with the earlier policy"):
                liop.fold(node.owner_profile, policy(16), bundle)
            liop.fold(node.owner_profile, policy(8), bundle)
            liop.seal(rows(sealed), policy(16), node.owner_key, bundle)
        else:
            liop.fold(node.owner_profile, policy(16), bundle)
        assert codes_in(bundle, node.owner_key) == [sealed, "12345678"]
        node.bundle.write_bytes(bundle.read_bytes())
        node.unlock()
        with liop.Feed(node.owner_profile) as feed:
            assert feed.append(rows(LONG)).table_rows == 3


def test_a_screened_draft_keeps_an_unlisted_value_until_it_is_listed(tmp_path):
    data = [{"patient_id": f"P{n}", "dx": ["Flu", "Asthma"][n % 2]} for n in range(900)]
    draft = liop.draft_policy(data, mode="screened")
    with SimulatedNode(data, parse_policy(draft), tmp_path) as node:
        with liop.Feed(node.owner_profile) as feed:
            feed.append([{"patient_id": f"N{n}", "dx": n} for n in ("Measles", "Mumps", "POLIO")])
        with pytest.raises(liop.InputError, match="may have one of the new `values`"):
            node.seal(data, parse_policy(draft.replace('"Flu"', '"Flu", "Polio"')))
        node.seal(data, parse_policy(draft.replace('"Flu"', '"Flu", "Measles"')))
        table = opened((tmp_path / "bundle.liop").read_bytes(), node.owner_key).tables["data"]
    assert list(memoryview(table.values["dx"]).cast("H")[900:903]) == [2, 3, 3]
