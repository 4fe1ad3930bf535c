"""Runs on Redis and Celery workers: their queue, their jobs, and recovery from crashes."""
