# Reads run, subject to the leak guard. Nothing else does, whoever would confirm it.
tiers: {read: allow, write: deny, destructive: deny}

tests:
  - {tool: list_tasks, tier: read, expect: allow}
  - {tool: add_task, tier: write, expect: deny}
  - {tool: delete_task, tier: destructive, expect: deny}
