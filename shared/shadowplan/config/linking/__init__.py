"""Joining modules: what references and providers stand for, and what depends on what."""
