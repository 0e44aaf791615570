"""Receipts whose totals cannot come from one ledger fail, wherever their entries stand."""

import contextlib
import dataclasses
import itertools
import sqlite3

import pytest
from msgspec.structs import replace

import liop
from liop_cli.main import main
from tests.support.live import live_node, notice, private_policy, readings
from tests.support.node import kill

COUNT = "SELECT COUNT(*) AS n FROM readings"


@pytest.fixture(scope="module")
def histories(tmp_path_factory):
    """Results from before the ledger was emptied, and one from far along the new chain."""
    with live_node(tmp_path_factory.mktemp("node"), private_policy()) as node:
        with liop.Client(node.profile) as client, liop.Feed(node.owner_profile) as feed:
            honest = [client.run("ask", COUNT, epsilon=3)]
            with contextlib.closing(client.watch("ask", COUNT, epsilon=500, above=-50)) as watch:
                assert notice(watch) == "watching"
                honest.append(client.run("ask", COUNT, epsilon=0.1))
                feed.append(readings(1))
                honest.append(next(watch))  # its total is older than that of the query before it
            honest.append(client.run("ask", COUNT, epsilon=0.1, mock=True))
            honest += [client.run("ask", COUNT, epsilon=0.7) for _ in range(2)]
        with contextlib.closing(sqlite3.connect(node.ledger)) as database, database:
            database.execute("DELETE FROM records WHERE position >= 1")
        (node.state / "owner.key.ledgers").unlink()  # or the owner would notice first
        kill(node.enclave)
        node.recover()
        with liop.Client(node.profile) as client:
            for _ in range(honest[-1].claims.ledger.position + 2):
                client.run("ask", COUNT, epsilon=1, mock=True)
            return node, honest, client.run("ask", COUNT, epsilon=1)


def test_the_command_fails_on_a_total_that_fell(histories, tmp_path, capsys):
    node, honest, rewound = histories

    def verify(*results):
        paths = [tmp_path / f"{number}.json" for number in range(len(results))]
        for result, path in zip(results, paths, strict=True):
            result.receipt.save(path)
        return main(["verify", "receipt", *map(str, paths), "--profile", str(node.profile)])

    assert verify(*reversed(honest), *honest) == 0
    for witness in honest[1:]:
        assert verify(witness, rewound) == verify(rewound, witness) == 4
        assert "rewound: epsilon" in capsys.readouterr().err


def test_no_pair_of_honest_receipts_fails(histories):
    node, honest, _ = histories
    verified = [liop.verify_receipt(result.receipt, node.profile) for result in honest]
    for pair in itertools.product(verified, repeat=2):
        liop.check_ledger_order(pair)


@pytest.fixture
def at(histories):
    """Makes a verified receipt with other figures, at another position."""
    node, honest, _ = histories
    real = liop.verify_receipt(honest[0].receipt, node.profile)

    def make(position, total, charged, event=None, rho=None):
        privacy = {"total_epsilon_spent": total, "epsilon_charged": charged}
        if rho:
            privacy |= {"total_rho_spent": rho[0], "rho_charged": rho[1]}
        ledger = replace(real.claims.ledger, position=position)
        claims = replace(
            real.claims, privacy=privacy, ledger=ledger, event=event, sequence=position
        )
        return dataclasses.replace(real, claims=claims)

    return make


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((0.1, 0.1), (0.3, 0.2)),  # floats do not add up exactly
        ((0.000001, 0.000001), (9999.000001, 9999)),
        ((1, 1, None, (0.02, 0.02)), (1.5, 1, None, (0.04, 0.02))),  # Gaussian noise
        ((1, 1, None, (0.02, 0.02)), (0.9, 0, None, (0.02, 0))),  # the owner raised delta
    ],
)
def test_totals_that_one_ledger_can_show_pass(at, first, second):
    liop.check_ledger_order([at(10, *first), at(20, *second)])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((3, 3, None), (3, 3, None)),  # the total stood still over a charge
        ((3, 3, None), (4, 2, None)),  # it rose by less than the charge
        ((3, 3, None), (2, 0, None)),  # a free answer saw it lower
        ((3, 3, 1), (3, 1, None)),  # an alert, then a query
        ((3, 3, None), (4, 2, 1)),  # a query, then an alert
        ((5, 5, 1), (5, 5, 1)),  # two watchdogs
        ((2, 1, None, (0.06, 0.02)), (2, 1, None, (0.07, 0.02))),  # rho rose by too little
        ((1, 1, None, (0.02, 0.02)), (5, 1)),  # rho has gone
    ],
)
def test_totals_that_do_not_add_up_fail(at, first, second):
    with pytest.raises(liop.VerificationError, match="rewound"):
        liop.check_ledger_order([at(10, *first), at(20, *second)])


@pytest.mark.parametrize(
    ("first", "second", "is_honest"),
    [  # each is the total epsilon, the total rho and the rho charged
        ((2, 0.1, 0.1), (3, 0.3, 0.2), True),
        ((2, 0.3, 0.1), (1.5, 0.3, 0), True),  # the owner raised the delta
        ((1, None, None), (2, 0.1, 0.1), True),
        ((2, 0.1, 0.1), (2, 0.1, 0.1), False),
        ((2, 0.1, 0.1), (3, 0.299999999, 0.2), False),
        ((2, 0.1, 0.1), (4, None, None), False),
        ((3, None, None), (2, 0.1, 0.1), False),
    ],
)
def test_with_a_delta_it_is_rho_that_adds_up(histories, first, second, is_honest):
    node, honest, _ = histories
    real = liop.verify_receipt(honest[0].receipt, node.profile)

    def at(position, epsilon, rho, charged):
        privacy = real.claims.privacy | {"total_epsilon_spent": epsilon, "epsilon_charged": 1}
        if rho:
            privacy |= {"total_rho_spent": rho, "rho_charged": charged}
        ledger = replace(real.claims.ledger, position=position)
        claims = replace(real.claims, privacy=privacy, ledger=ledger, sequence=position)
        return dataclasses.replace(real, claims=claims)

    with contextlib.nullcontext() if is_honest else pytest.raises(liop.VerificationError):
        liop.check_ledger_order([at(10, *first), at(20, *second)])
