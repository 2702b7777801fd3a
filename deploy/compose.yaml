# Keelwatch on PostgreSQL. From the repository's root:
#   export KEELWATCH_ADMIN_TOKEN=$(openssl rand -hex 24) POSTGRES_PASSWORD=$(openssl rand -hex 24)
#   docker compose -f deploy/compose.yaml up
name: keelwatch

services:
  keelwatch:
    build: ..
    command: [serve, --host, 0.0.0.0, --workers, "2", --config, /config/keelwatch.yaml]
    environment:
      KEELWATCH_ADMIN_TOKEN: ${KEELWATCH_ADMIN_TOKEN:?choose an admin token}
      KEELWATCH_DATABASE_URL: postgresql://keelwatch:${POSTGRES_PASSWORD:?choose a password}@postgres/keelwatch
      KEELWATCH_PUBLIC_URL: ${KEELWATCH_PUBLIC_URL:-http://localhost:4318}
      KEELWATCH_LOG_FORMAT: json
      # Add each variable that your configuration file reads.
    ports: ["127.0.0.1:4318:4318"]
    # A folder, not a file, so that an editor's new copy of the file is seen and reloaded.
    volumes: ["${KEELWATCH_CONFIG_DIR:-../examples}:/config:ro"]
    depends_on:
      postgres: {condition: service_healthy}
    restart: unless-stopped
    stop_grace_period: 30s

  postgres:
    image: postgres:17
    command: [postgres, -c, shared_buffers=1GB, -c, max_wal_size=8GB]
    environment:
      POSTGRES_USER: keelwatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, keelwatch]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
