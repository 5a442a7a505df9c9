"""Lists the levels at which a caller's usage is limited. To add one, add a function to `_LEVELS`."""

from msgspec import Struct
from msgspec.structs import replace

from wispgate.core.caller import Caller
from wispgate.core.ids import digest
from wispgate.core.usage_limits import NO_LIMITS, Account, UsageLimits


class AccountTerms(Struct, frozen=True):
    """The limits that a key or an issuer sets for all who call through it."""

    total: Account
    per_user: UsageLimits
    per_user_since: float = 0
    """When the first period of each user's budget began."""


def with_accounts(caller: Caller, terms: AccountTerms) -> Caller:
    """Give the caller an account at each level that applies to it."""
    accounts = [level(caller, terms) for level in _LEVELS]
    return replace(caller, accounts=tuple(filter(None, accounts)))


def _key_or_issuer(caller: Caller, terms: AccountTerms) -> Account:
    return terms.total


def _user(caller: Caller, terms: AccountTerms) -> Account | None:
    if caller.kind not in ("token", "jwt") or terms.per_user == NO_LIMITS:
        return None
    name = caller.payer if caller.token else digest(caller.key_id, caller.user_id)
    return terms.per_user.to_account(name, "user", terms.per_user_since)


def _token(caller: Caller, terms: AccountTerms) -> Account | None:
    if not caller.token or caller.token.max_budget is None:
        return None
    account = UsageLimits(max_budget=caller.token.max_budget).to_account(caller.token.id, "token")
    return replace(account, expires_when_idle=True)


# Widest first, which is the order in which a refusal picks the limit that it names.
_LEVELS = (_key_or_issuer, _user, _token)
