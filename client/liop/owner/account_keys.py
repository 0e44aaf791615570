"""The names under which a ledger holds spending and revocations. An edit must not change them.

An account is in a chain, and is known by its agent, tool, field and session. The manifest shows
the names of tools and fields. The rest is only in the sealed policy.
"""

from collections.abc import Mapping

from liop_protocol.codec import Record
from liop_protocol.errors import InputError
from liop_protocol.stored.ledger import listed_as
from liop_protocol.stored.policy import Policy, Tool

FLAG = "--unsafe-accept-ledger"


class ToolKeys(Record, frozen=True):
    """The settings of a tool that choose the account which pays."""

    mode: str
    budget_scope: str
    ledger_path: str | None = None


class AccountKeys(Record, frozen=True, kw_only=True):
    # These two keep what is no longer served, since it may come back.
    tools: dict[str, ToolKeys] = {}
    issuers: dict[str, dict[str, str]] = {}  # each label, by URL and then by audience
    tools_in_service: tuple[str, ...] = ()
    issuers_in_service: tuple[str, ...] = ()

    def after(self, policy: Policy) -> "AccountKeys":
        issuers = {url: dict(labels) for url, labels in self.issuers.items()}
        for label, issuer in reversed(policy.issuers.items()):  # the first that fits names a caller
            issuers.setdefault(issuer.issuer, {})[issuer.audience] = label
        return AccountKeys(
            tools=self.tools | {name: _keys(tool) for name, tool in policy.tools.items()},
            issuers=issuers,
            tools_in_service=tuple(policy.tools),
            issuers_in_service=tuple(policy.issuers),
        )

    def require_kept(self, policy: Policy, version: int, revoked: Mapping[str, int]) -> None:
        new = self.after(policy)
        for name, old in self.tools.items():
            for key in ToolKeys.__struct_fields__:
                if (was := getattr(old, key)) != getattr(new.tools[name], key):
                    advice = f'Put {key} = "{was}" back' if was else f"Take {key} out again"
                    raise InputError(
                        f"the tool {name} was served with another `{key}`, so its budgets would "
                        f"start again. {advice}, or pass {FLAG}"
                    )
        self._require_labels_kept(new, policy.dataset.name)
        self._require_revocations_kept(policy, version, revoked)

    def _require_labels_kept(self, new: "AccountKeys", dataset: str) -> None:
        for url, before in self.issuers.items():
            for audience, label in new.issuers[url].items():
                known = [before[audience]] if audience in before else list(before.values())
                if label not in known:
                    raise InputError(
                        f"the issuer {url} was served as {known[0]}, and is now {label}. Its "
                        "subjects are known by that label, so their budgets would start again and "
                        f"their revocations would end. Put the old label back, or pass {FLAG}"
                    )
        labels = (dict.fromkeys(one.issuers_in_service, "") for one in (self, new))
        refuse_renaming("issuer", dataset, *labels)

    def _require_revocations_kept(
        self, policy: Policy, version: int, revoked: Mapping[str, int]
    ) -> None:
        """A revocation may name one tool, and is only in the chains that were in service."""
        chains = {None, *(self.tools[name].ledger_path for name in self.tools_in_service)}
        is_one_gone = not policy.tools.keys() >= set(self.tools_in_service)
        for name, tool in policy.tools.items():
            if tool.ledger_path not in chains:
                change, advice = "has a ledger of its own", "Take its `ledger_path` out"
            elif is_one_gone and name not in self.tools_in_service:
                change, advice = "seems to have been renamed", "Put the old name back"
            else:
                continue
            for agent, last in revoked.items():
                entry = listed_as(agent, tool.allow)
                if entry in tool.allow and (entry != agent or last >= version):
                    raise InputError(
                        f"the tool {name} {change}, so it could admit {agent}, whom you revoked. "
                        f"{advice}; or pass {FLAG}, and then revoke again"
                    )


def refuse_renaming(kind: str, dataset: str, old: dict[str, str], new: dict[str, str]) -> None:
    """Nothing tells a renaming from one name's going while another comes, so both are refused."""
    gone, come = [one for one in old if one not in new], [one for one in new if one not in old]
    if gone and come:
        now = next((one for one in come if new[one] == old[gone[0]]), come[0])
        raise InputError(
            f"it looks as if the {kind} {gone[0]} of {dataset} is now {now}. Queries are counted "
            "under that name, so its budgets would start again. Put the old name back. If the two "
            f"are unrelated, serve the removal first and the addition next, or pass {FLAG}"
        )


def _keys(tool: Tool) -> ToolKeys:
    return ToolKeys(tool.mode, tool.budget_scope, tool.ledger_path)
