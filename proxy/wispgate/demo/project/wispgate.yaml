# The task manager's gateway. `wispgate demo` sets the variables, and adds a real model if there is one.

public_url: ${DEMO_GATEWAY}
cors_origins: ["${DEMO_SITE}"]
policies: policies

agents:
  assistant:
    model: scripted
    max_rounds: 16
    tools: ["*_task*", plans, get_time, spawn_subagent, "notes__*"]
    system_prompt: >-
      You keep the user's task list. Use your tools for every fact about it, and never invent a task.
      The page asks the user to confirm each change, so don't ask first yourself. When asked to plan, save
      the plan with the plan tools. Answer briefly, in plain text without Markdown.

# The page's own back end keeps the tasks. The user in each address comes from the token, never from the model.
x-credential: &credential {Authorization: "Bearer ${DEMO_TASKS_TOKEN}"}
x-due: &due {type: string, enum: [today, this week, someday]}

tools:
  list_tasks:
    description: List the user's tasks, or only those that are due at one time.
    tier: read
    parameters: {type: object, properties: {due: *due}, additionalProperties: false}
    http: {url: "${DEMO_SITE}/users/{user.id}/tasks", headers: *credential}
  add_task:
    description: Add a task to the user's list.
    tier: write
    parameters:
      type: object
      properties: {title: {type: string, minLength: 1, maxLength: 2000}, due: *due}
      required: [title]
      additionalProperties: false
    http: {method: POST, url: "${DEMO_SITE}/users/{user.id}/tasks", headers: *credential}
  delete_task:
    description: Delete a task by its id.
    tier: destructive
    parameters:
      type: object
      properties: {id: {type: integer, minimum: 1}}
      required: [id]
      additionalProperties: false
    http: {method: DELETE, url: "${DEMO_SITE}/users/{user.id}/tasks/{id}", headers: *credential}
  clear_tasks:
    description: Delete all of the user's tasks.
    tier: destructive
    parameters: {type: object, properties: {}, additionalProperties: false}
    http: {method: DELETE, url: "${DEMO_SITE}/users/{user.id}/tasks", headers: *credential}

mcp_servers:
  notes:
    url: ${DEMO_NOTES}/mcp
    description: It holds the user's notes.
    auth: oauth
    tiers: {search: read}
    labels: {"*": [private]}

models:
  scripted:
    provider: mock
    script:
      # Text is taken in two parts, since a placeholder on its own makes a number of "2026".
      - when: '(?s)^\s*(please )?add +“?(?P<first>\S)(?P<rest>.*?)”?\s*$'
        steps:
          - calls: [{name: add_task, arguments: {title: "{first}{rest}"}}]
          - say: Added “{result.title}” as task {result.id}.
      - when: '\b(delete|remove) (task )?#?(?P<id>[1-9]\d*)'
        steps:
          - calls: [{name: delete_task, arguments: {id: "{id}"}}]
          - say: Deleted task {result.id}, “{result.title}”.
      - when: '\b(clear|delete all|delete everything)\b'
        steps:
          - calls: [{name: clear_tasks}]
          - say: "An operator agreed, so these are gone:\n{result.title}"
      - when: '\bnotes\b.*\b(about|for) (the )?(?P<first>\w)(?P<rest>[\w ]*)'
        steps:
          # Until the user has connected, this call waits for them to.
          - calls: [{name: notes__search, arguments: {query: "{first}{rest}"}}]
          - say: "From your notes:\n{result.notes.text}"
      - when: '^Find out what day it is'   # the subagent's part
        steps:
          - calls: [{name: get_time}, {name: list_tasks, arguments: {due: today}}]
          - say: "It is {get_time.weekday} in {get_time.timezone}. Due today:\n{list_tasks.title}"
      - when: '\b(subagent|delegate)\b'
        steps:
          - calls:
              - name: spawn_subagent
                arguments: {task: Find out what day it is and what is due., tools: [get_time, list_tasks]}
          - say: "The subagent reports back. {result}"
      - when: '\bfirst step\b'
        steps:
          - calls: [{name: update_plan_item, arguments: {plan_id: "{create_plan.plan_id}", item_id: 1, status: done}}]
          - calls: [{name: get_plan, arguments: {plan_id: "{create_plan.plan_id}"}}]
          - say: “{result.items.0.title}” is {result.items.0.status}.
      - when: '\bplan\b'
        steps:
          - calls: [{name: list_tasks, arguments: {due: today}}]
          - calls: [{name: create_plan, arguments: {title: Today, items: "{result.title}"}}]
          # So that even an empty day has a first step.
          - calls: [{name: add_plan_item, arguments: {plan_id: "{create_plan.plan_id}", title: Go for a walk}}]
          - calls: [{name: update_plan_item, arguments: {plan_id: "{create_plan.plan_id}", item_id: 1, status: in_progress}}]
          - say: I made a plan of what is due today, with a walk at the end.
      - when: '\b(list|tasks)\b'
        steps:
          - calls: [{name: list_tasks}]
          - say: "Here is your list:\n{result.title}"
      - steps:
          - say: I follow a script, and that isn't in it. Try one of the prompts below.
