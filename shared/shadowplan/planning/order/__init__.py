"""The jobs of each phase, as gates."""
