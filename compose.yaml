# A team's gateway. docs/deployment.md has the steps; the values come from a .env file beside this one.
name: trimtab

services:
  gateway:
    build:
      context: .
      args:
        EXTRAS: postgres,ml
    environment:
      TRIMTAB_DATABASE: postgresql://trimtab@postgres/trimtab
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
      TRIMTAB_MEMORY__QDRANT_URL: http://qdrant:6333
      TRIMTAB_MEMORY__QDRANT_KEY_VARIABLE: QDRANT_KEY
      QDRANT_KEY: ${QDRANT_KEY:?set QDRANT_KEY in .env}
      TRIMTAB_WORKERS: ${WORKERS:-2}
      TRIMTAB_UPSTREAM: ${UPSTREAM:-}
      TRIMTAB_UPSTREAM_KEY_VARIABLE: ${UPSTREAM_KEY:+UPSTREAM_KEY}
      UPSTREAM_KEY: ${UPSTREAM_KEY:-}
      TRIMTAB_MESSAGES_UPSTREAM: ${MESSAGES_UPSTREAM:-}
      TRIMTAB_MESSAGES_UPSTREAM_KEY_VARIABLE: ${MESSAGES_UPSTREAM_KEY:+MESSAGES_UPSTREAM_KEY}
      MESSAGES_UPSTREAM_KEY: ${MESSAGES_UPSTREAM_KEY:-}
    ports:
      # The gateway speaks plain HTTP, so it is published for a TLS proxy on this machine.
      - ${PUBLISH:-127.0.0.1:8746}:8746
    volumes:
      - state:/state
    depends_on:
      postgres:
        condition: service_healthy
      qdrant:
        condition: service_started
    stop_grace_period: 10m  # for streams to finish
    restart: unless-stopped

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: trimtab
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=trimtab]
      interval: 5s
      retries: 12
    restart: unless-stopped

  qdrant:
    image: qdrant/qdrant:v1.21.0
    environment:
      QDRANT__SERVICE__API_KEY: ${QDRANT_KEY}
      QDRANT__TELEMETRY_DISABLED: "true"
    volumes:
      - qdrant:/qdrant/storage
    restart: unless-stopped

volumes:
  state:
  postgres:
  qdrant:
