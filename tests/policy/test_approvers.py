from tests.support.clients import chat, function
from tests.support.fixtures import new_user, on_both_stores
from tests.support.providers.provider import calls, turn


def app_of(gateway, policy="refunds"):
    """Mints tokens as one application's back end would."""
    minter = gateway.key(tools=["*"], policy=policy, can_mint=True, can_approve=True)

    def token(user, tenant="acme", **claims):
        terms = {"can_approve": True, "claims": {"tenant": tenant, **claims}}
        return gateway.post("/v1/tokens", minter, user=user, **terms).raise_for_status().json()["token"]

    token.minter = minter
    return token


def refund(gateway, provider, credential, amount=500):
    provider.will(calls("refund", {"amount": amount}))
    [approval] = gateway.pending(run_id=chat(gateway, credential, f"Refund {amount}.").run_id)
    return approval


def decide(gateway, credential, approval, approve=True):
    return gateway.post(f"/v1/approvals/{approval['id']}", credential, approve=approve)


def test_rules_read_the_users_claims_and_what_the_run_has_done(gateway, provider, api):
    provider.will(
        calls("notes"), calls("refund", {"amount": 5}), calls("refund", {"amount": "5"}), turn("Done.")
    )
    chat(gateway, app_of(gateway)("ada", trusted=True), "Refund it.")
    assert api.saw("POST") == ["/notes", "/refund"]
    assert "Rule 1 of the policy can't judge this call" in provider.results()[2]


@on_both_stores
def test_a_tenants_manager_approves_its_refund_and_is_recorded(gateway, provider, api):
    token = app_of(gateway)
    approval = refund(gateway, provider, token("ada"))
    terms = {"user": "meg", "can_approve": True, "tools": [], "claims": {"tenant": "acme", "role": "manager"}}
    manager = gateway.post("/v1/tokens", token.minter, **terms).json()["token"]
    [listed] = gateway.pending(manager)
    assert (listed["id"], listed["user"], listed["can_decide"]) == (approval["id"], "ada", True)

    provider.will(turn("Refunded."))
    decided = decide(gateway, manager, approval).json()
    gateway.run_once(approval["run_id"], "completed")
    assert api.saw("POST") == ["/refund"]
    [record] = gateway.audit(run_id=approval["run_id"], type="confirmation_accepted")
    assert (record["user"], record["decided_by_user"], record["decided_by"]) == (
        "ada",
        "meg",
        record["key_id"],
    )
    assert decided["decided_by_user"] == "meg"
    assert gateway.get(f"/v1/runs/{approval['run_id']}", manager).status_code == 404


def test_nobody_else_can_list_see_or_decide_it(gateway, provider, api):
    token = app_of(gateway)
    approval = refund(gateway, provider, token("ada"))
    claims = {"tenant": "acme", "role": "manager"}
    for other in (
        token("bob", role="clerk"),
        token("bob"),
        token("meg", "globex", role="manager"),
        app_of(gateway)("meg", role="manager"),
        gateway.post("/v1/tokens", token.minter, user="meg", claims=claims).json()["token"],
        token.minter,
    ):
        assert approval["id"] not in [each["id"] for each in gateway.pending(other)]
        assert gateway.pending(other, run_id=approval["run_id"]) == []
        assert gateway.get(f"/v1/approvals/{approval['id']}", other).status_code == 404
        assert [decide(gateway, other, approval, each).status_code for each in (True, False)] == [404, 404]
    assert api.requests == []


def test_a_manager_decides_neither_their_own_refund_nor_anothers_confirmation(gateway, provider):
    token = app_of(gateway)
    own = refund(gateway, provider, token("meg", role="manager"))
    small = refund(gateway, provider, token("ada"), 5)
    manager = token("meg", role="manager")
    assert [(each["id"], each["can_decide"]) for each in gateway.pending(manager)] == [(own["id"], False)]
    assert [decide(gateway, manager, each).status_code for each in (own, small)] == [403, 404]


def test_an_operators_key_decides_across_apps_and_a_key_cant_mint_its_own_approver(gateway, provider):
    token, name = app_of(gateway, "operator-approved"), new_user()
    by_token, by_minter = refund(gateway, provider, token("ada")), refund(gateway, provider, token.minter)
    by_key = refund(gateway, provider, gateway.key(tools=["*"], policy="operator-approved", user_id=name))
    approver = gateway.key(can_approve=True, user_id=name)
    assert [decide(gateway, each, by_minter).status_code for each in (token("bob"), token.minter)] == [
        404,
        403,
    ]
    assert decide(gateway, approver, by_key).status_code == 403
    provider.otherwise = turn("Rejected.")
    for approval in (by_token, by_minter):
        assert decide(gateway, approver, approval, False).status_code == 200
        gateway.run_once(approval["run_id"], "completed")


def test_pages_hold_each_approval_that_one_may_see_once(gateway, provider):
    token = app_of(gateway)
    askers = [token("ada"), token("gil", "globex"), token("meg"), token("bob")]
    ids = [refund(gateway, provider, each)["id"] for each in askers]
    manager = token("meg", role="manager")
    first = gateway.get("/v1/approvals", manager, limit=2).json()
    second = gateway.get("/v1/approvals", manager, limit=2, after=first["next"]).json()
    assert [each["id"] for each in first["data"] + second["data"]] == [ids[3], ids[2], ids[0]]
    assert second["next"] is None


def test_a_policy_tightened_or_deleted_stops_calls_even_if_they_were_waiting(own_gateway, provider, api):
    gateway = own_gateway(approvals={"hold": 0})
    token = app_of(gateway, "operator")
    for title in ("banned", "for a director", "as before"):
        provider.will(calls("add_task", {"title": title}))
        chat(gateway, token("ada"), title)
    approvals = gateway.pending()[::-1]
    (gateway.directory / "policies/operator.yaml").write_text("""
        rules:
          - {when: args.title == 'banned', then: deny, reason: Banned.}
          - {when: args.title == 'for a director', then: approve, approvers: has(approver.claims.director)}
          - {then: approve, approvers: approver.claims.role == 'manager'}
    """)
    orphan = gateway.key(policy="open")
    (gateway.directory / "policies/open.yaml").unlink()
    gateway.stop()
    gateway.start()
    provider.otherwise = turn("Done.")
    for approval, told in zip(
        approvals, ("Banned.", "approved it no longer may", "POST /tasks"), strict=True
    ):
        assert decide(gateway, token("meg", role="manager"), approval).status_code == 200
        assert told in gateway.run_once(approval["run_id"], "completed")["tool_calls"][0]["result"]
    assert [each.json for each in api.requests] == [{"title": "as before"}]

    # A policy that was deleted may have had client rules, so it doesn't fall back to the relay.
    provider.will(calls("beep"))
    assert chat(gateway, orphan, "Beep.", tools=[function("beep")]).calls == []
    assert "no longer exists" in provider.results()[0]
