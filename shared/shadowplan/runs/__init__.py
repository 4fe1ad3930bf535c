"""Runs: graphs of jobs, with their claims, locks, saved plans and recovery."""
