# The service with PostgreSQL and Redis. docs/deployment.md has the steps.
name: nearcase

x-nearcase: &nearcase
  build: .
  image: nearcase
  pull_policy: build
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    NEARCASE_DATABASE_URL: postgresql://nearcase@postgres:5432/nearcase
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    NEARCASE_REDIS_URL: redis://redis:6379
    # A proxy on the host reaches the container from the network's gateway, and only it may name the caller's address.
    FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-${NEARCASE_NETWORK:-172.29.71}.1}
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}

services:
  api:
    <<: *nearcase
    command: [serve, --host, 0.0.0.0, --port, "8000", --workers, "2"]
    ports: ["127.0.0.1:8000:8000"]  # put TLS in front before opening it to the network
    volumes: ["home:/var/lib/nearcase"]
    stop_grace_period: 40s
    restart: unless-stopped

  # One-off: `docker compose run --rm trainer` trains, and words after it run any other command.
  trainer:
    <<: *nearcase
    profiles: [tools]
    command: [train, --activate]
    volumes: ["home:/var/lib/nearcase", "${NEARCASE_DATA:-./data}:/data:ro"]

  postgres:
    image: postgres:18-trixie  # the shards' file must name the same Debian release, which decides how text is sorted
    environment:
      POSTGRES_USER: nearcase
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, nearcase]
      interval: 5s
      retries: 12
    restart: unless-stopped

  # It holds only rate counters, so it keeps nothing on disk and has no port outside this network.
  redis:
    image: redis:7
    command: [redis-server, --save, ""]
    restart: unless-stopped

networks:
  default:
    ipam:
      config:
        - subnet: ${NEARCASE_NETWORK:-172.29.71}.0/24
          gateway: ${NEARCASE_NETWORK:-172.29.71}.1

volumes:
  home:
  postgres:
