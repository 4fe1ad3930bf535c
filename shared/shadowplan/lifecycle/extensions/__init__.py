"""What operators add to a plan: customizers, hooks and policies."""
