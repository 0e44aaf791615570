"""Query a private table in an attested enclave, or seal and manage one.

with liop.Client("profile.toml") as client:
    print(client.run("ask", "SELECT COUNT(*) AS n FROM patients").value)
"""

import importlib
from typing import TYPE_CHECKING

from liop.analyst.blocking import Client, attest
from liop.analyst.client import AsyncClient
from liop.analyst.public_table import PublicTable
from liop.analyst.receipts import Receipt, VerifiedReceipt, check_ledger_order, verify_receipt
from liop.analyst.result import Result
from liop.analyst.watching import Notice
from liop.connection.profile import OAuthClient, Profile, Tls
from liop.connection.tokens import TokenManager
from liop.disk.key_file import create_key, load_key
from liop_protocol.errors import (
    BudgetError,
    BusyError,
    InputError,
    LiopError,
    RefusedError,
    Rule,
    UnavailableError,
    VerificationError,
)
from liop_protocol.unmeasured.trusted.secret_key import SecretKey

# What a query does not need is imported on first use, since every run would wait for it.
_LOADED_LATER = {
    "Checked": "analyst.node_check",
    "check": "analyst.node_check",
    "unsafe_run_unattested": "analyst.unattested",
    "connect": "dbapi",
    "Proof": "proofs.file",
    "VerifiedProof": "proofs.verifier",
    "verify_proof": "proofs.verifier",
    "Owner": "owner.administration",
    "draft_policy": "owner.drafting",
    "Delivered": "owner.feeding.delivering",
    "Feed": "owner.feeding.deliveries",
    "list_images": "owner.listing",
    "approve": "owner.policy_file",
    "grant": "owner.policy_file",
    "load_policy": "owner.policy_file",
    "revoke": "owner.policy_file",
    "publish": "owner.publishing",
    "SourceOptions": "owner.reading",
    "fold": "owner.sealing",
    "seal": "owner.sealing",
}

if TYPE_CHECKING:
    from liop.analyst.node_check import Checked, check
    from liop.analyst.unattested import unsafe_run_unattested
    from liop.dbapi import connect
    from liop.owner.administration import Owner
    from liop.owner.drafting import draft_policy
    from liop.owner.feeding.deliveries import Feed
    from liop.owner.feeding.delivering import Delivered
    from liop.owner.listing import list_images
    from liop.owner.policy_file import approve, grant, load_policy, revoke
    from liop.owner.publishing import publish
    from liop.owner.reading import SourceOptions
    from liop.owner.sealing import fold, seal
    from liop.proofs.file import Proof
    from liop.proofs.verifier import VerifiedProof, verify_proof
else:

    def __getattr__(name: str) -> object:
        if name not in _LOADED_LATER:
            raise AttributeError(f"module 'liop' has no attribute {name!r}")
        return getattr(importlib.import_module(f"liop.{_LOADED_LATER[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LOADED_LATER]


__all__ = [
    "AsyncClient",
    "BudgetError",
    "BusyError",
    "Checked",
    "Client",
    "Delivered",
    "Feed",
    "InputError",
    "LiopError",
    "Notice",
    "OAuthClient",
    "Owner",
    "Profile",
    "Proof",
    "PublicTable",
    "Receipt",
    "RefusedError",
    "Result",
    "Rule",
    "SecretKey",
    "SourceOptions",
    "Tls",
    "TokenManager",
    "UnavailableError",
    "VerificationError",
    "VerifiedProof",
    "VerifiedReceipt",
    "approve",
    "attest",
    "check",
    "check_ledger_order",
    "connect",
    "create_key",
    "draft_policy",
    "fold",
    "grant",
    "list_images",
    "load_key",
    "load_policy",
    "publish",
    "revoke",
    "seal",
    "unsafe_run_unattested",
    "verify_proof",
    "verify_receipt",
]
