"""Looking after a journal: retention, backups, indexes, key rotation and checks."""
