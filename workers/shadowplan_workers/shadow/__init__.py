"""The shadow process and the Sentry outbox."""
