name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: requirements*.txt
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run

  compose:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    env:
      COMPOSE_PROFILES: tls
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: It doesn't start without secrets
        run: docker compose config 2>&1 | grep make-secrets
      - run: deploy/make-secrets
      - run: docker compose up --build --detach --wait
      - name: A key works through TLS, and outlives the containers
        run: |
          test "$(docker compose exec -T gateway id -u)" = 10001
          key=$(docker compose exec -T gateway wispgate keys create --models demo)
          docker compose down
          docker compose up --detach --wait
          timeout 60 sh -c 'until docker compose cp caddy:/data/caddy/pki/authorities/local/root.crt .; do sleep 1; done'
          for url in http://127.0.0.1:4000 https://localhost; do
            curl --silent --show-error --fail --retry 10 --retry-all-errors --cacert root.crt \
              --header "Authorization: Bearer $key" \
              --json '{"model": "demo", "messages": [{"role": "user", "content": "Hi"}]}' \
              "$url/v1/chat/completions" | grep 'Wispgate is running'
          done
      - if: failure()
        run: docker compose logs
