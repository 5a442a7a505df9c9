# deploy/make-secrets                    once: writes random secrets to .env
# docker compose up -d                   a gateway on http://127.0.0.1:4000, and its Redis
# docker compose --profile tls up -d     also a second replica, and HTTPS in front of both
#
# docs/guides/deployment.md has the rest.

name: wispgate

x-gateway: &gateway
  build:
    context: .
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  init: true
  stop_grace_period: 80s
  # Provider keys, tool credentials and other WISPGATE_ settings.
  env_file:
    - path: .env
      required: false
  environment:
    WISPGATE_MASTER_KEY: ${WISPGATE_MASTER_KEY:?run deploy/make-secrets, which writes random secrets to .env}
    WISPGATE_SECRET_KEY: ${WISPGATE_SECRET_KEY:?run deploy/make-secrets, which writes random secrets to .env}
    WISPGATE_STORE: redis://:${REDIS_PASSWORD:?run deploy/make-secrets, which writes random secrets to .env}@redis:6379/0
    # Only the front end may say where a request came from.
    WISPGATE_TRUSTED_PROXIES: ${WISPGATE_TRUSTED_PROXIES:-${WISPGATE_NETWORK:-172.29.40}.2}
  volumes:
    # The folder, since a mounted file would stay as it was when an editor replaces it.
    - ./deploy/config:/etc/wispgate:ro
    - gateway-data:/var/lib/wispgate
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [front, store]
  depends_on:
    redis:
      condition: service_healthy
  logging: &logging
    driver: local # it rotates

services:
  gateway:
    <<: *gateway
    ports: ["127.0.0.1:${WISPGATE_PORT:-4000}:4000"]

  gateway-2:
    <<: *gateway
    profiles: [tls]

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    command:
      - redis-server
      - /etc/redis/redis.conf
      - --requirepass
      - &redis-password ${REDIS_PASSWORD:?run deploy/make-secrets, which writes random secrets to .env}
    environment:
      REDISCLI_AUTH: *redis-password
    volumes:
      - ./deploy/redis.conf:/etc/redis/redis.conf:ro
      - redis-data:/data
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      start_period: 60s
    networks: [store]
    logging: *logging

  caddy:
    image: caddy:2.11-alpine
    profiles: [tls]
    restart: unless-stopped
    ports: ["80:80", "443:443", "443:443/udp"]
    environment:
      WISPGATE_DOMAIN: ${WISPGATE_DOMAIN:-localhost}
      WISPGATE_REPLICAS: gateway:4000 gateway-2:4000
    volumes:
      - ./deploy/Caddyfile:/etc/caddy/Caddyfile:ro
      - caddy-data:/data
    networks:
      front:
        ipv4_address: ${WISPGATE_NETWORK:-172.29.40}.2
    logging: *logging

networks:
  front:
    ipam:
      config:
        - subnet: ${WISPGATE_NETWORK:-172.29.40}.0/24
          gateway: ${WISPGATE_NETWORK:-172.29.40}.1
          # Other containers get these, and so never the front end's trusted address.
          ip_range: ${WISPGATE_NETWORK:-172.29.40}.128/25
  store:
    internal: true

volumes:
  gateway-data:
  redis-data:
  caddy-data:
