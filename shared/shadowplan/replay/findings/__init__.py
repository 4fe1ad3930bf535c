"""Verdicts and findings: their shape, their store and their report."""
