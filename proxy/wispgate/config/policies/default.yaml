# For keys that name no policy: reads run, and the user confirms everything else.
# After untrusted text, the leak guard also asks before an outbound read of anything the user didn't type.
tiers: {read: allow, write: confirm, destructive: confirm}

tests:
  - {tool: list_tasks, tier: read, expect: allow}
  - {tool: add_task, tier: write, expect: confirm}
  - {tool: delete_task, tier: destructive, expect: confirm}
  - name: after untrusted text, an address that the user typed is fetched
    tool: fetch
    tier: read
    labels: [outbound]
    args: {url: "https://example.com/b"}
    said: ["Read https://example.com/b."]
    run: {labels: [untrusted]}
    expect: allow
  - name: but not with data added to it
    tool: fetch
    tier: read
    labels: [outbound]
    args: {url: "https://example.com/b?salary=90000"}
    said: ["Read https://example.com/b."]
    run: {labels: [untrusted]}
    expect: confirm
