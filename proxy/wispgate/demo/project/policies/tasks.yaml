tiers: {read: allow, write: confirm, destructive: confirm}
rules:
  - {tool: [create_plan, "*_plan_item"], then: allow}
  - {tool: add_task, then: confirm, reason: Nothing joins your list until you agree.}
  - {tool: delete_task, then: confirm, reason: This can't be undone.}
  - {tool: clear_tasks, then: approve, reason: Deleting every task needs an operator.}

tests:
  - {tool: add_task, tier: write, expect: confirm}
  - {tool: delete_task, tier: destructive, expect: confirm}
  - {tool: update_plan_item, tier: write, expect: allow}
  - {tool: delete_plan, tier: destructive, expect: confirm}
  - {tool: clear_tasks, tier: destructive, expect: approve}
