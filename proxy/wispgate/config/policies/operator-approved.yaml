# Reads run, subject to the leak guard.
# Everything else waits for the operator, or for another user's `can_approve` credential.
tiers: {read: allow, write: approve, destructive: approve}

tests:
  - {tool: list_tasks, tier: read, expect: allow}
  - {tool: add_task, tier: write, expect: approve, user: {id: ada}, approver: {id: bob}, may_decide: true}
  - {tool: delete_task, tier: destructive, expect: approve, user: {id: ada}, approver: {id: ada}, may_decide: false}
