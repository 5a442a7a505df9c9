# Writes run freely until the model has read a stranger's text. From then on the model may be following
# the stranger, so the user confirms whatever changes something or sends something out.
#
# It relies on the tools' `labels`. With no tool labelled `untrusted`, it lets every write run.
tiers: {read: allow, write: allow, destructive: confirm}

rules:
  - when: "!('untrusted' in run.labels) && tool.tier != 'destructive'"
    then: allow
    reason: The conversation holds no untrusted text.

  # Reads are left to the leak guard.
  - when: >-
      tool.tier != 'read' && 'untrusted' in run.labels && 'private' in run.labels && 'outbound' in tool.labels
    then: confirm
    reason: The model has read both private data and untrusted text, and this call sends data out.

  - when: "tool.tier != 'read' && 'untrusted' in run.labels"
    then: confirm
    reason: The model has read untrusted text, which may have asked for this call.

tests:
  - name: a write in a clean conversation runs
    tool: send_mail
    tier: write
    labels: [outbound]
    run: {labels: [private]}
    expect: allow
  - name: a deletion is confirmed even then
    tool: delete_file
    tier: destructive
    expect: confirm
  - name: reading goes on after untrusted text
    tool: search_mail
    tier: read
    labels: [untrusted, private]
    args: {query: invoices}
    run: {labels: [untrusted]}
    expect: allow
  - name: so does fetching an address that the user typed
    tool: fetch
    tier: read
    labels: [untrusted, outbound]
    args: {url: "https://example.com/b"}
    said: ["Compare https://example.com/a with https://example.com/b."]
    run: {labels: [untrusted]}
    expect: allow
  - name: but not with data added to it
    tool: fetch
    tier: read
    labels: [untrusted, outbound]
    args: {url: "https://example.com/b?salary=90000"}
    said: ["Compare https://example.com/a with https://example.com/b."]
    run: {labels: [untrusted, private]}
    expect: confirm
  - name: sending private data after untrusted text is confirmed
    tool: send_mail
    tier: write
    labels: [outbound]
    run: {labels: [untrusted, private]}
    expect: confirm
    rule: 2
  - name: any write after untrusted text is confirmed
    tool: add_task
    tier: write
    run: {labels: [untrusted]}
    expect: confirm
    rule: 3
