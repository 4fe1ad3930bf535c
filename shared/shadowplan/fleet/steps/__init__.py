"""A run's own steps: its start, the saving of its plan, its end, and edits of state."""
