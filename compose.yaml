# The server, with its ledger in PostgreSQL. See docs/deploying.md.
services:
  server:
    build: .
    environment:
      LAIDLINE_DB: postgresql://laidline@ledger/laidline
      PGPASSWORD: ${LAIDLINE_DB_PASSWORD:?set it in .env}
      LAIDLINE_TOKEN: ${LAIDLINE_TOKEN:?set it in .env}
    ports:
      - "127.0.0.1:8080:8080"
    volumes:
      - ./keys:/etc/laidline/keys:ro
      - state:/var/lib/laidline
    depends_on:
      ledger:
        condition: service_healthy
    stop_grace_period: 20s
    restart: unless-stopped

  ledger:
    image: postgres:18
    environment:
      POSTGRES_USER: laidline
      POSTGRES_PASSWORD: ${LAIDLINE_DB_PASSWORD:?set it in .env}
    volumes:
      - ledger:/var/lib/postgresql
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "laidline"]
      interval: 5s
      retries: 12
    restart: unless-stopped

volumes:
  state:
  ledger:
