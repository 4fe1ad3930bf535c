"""Which jobs a run has, what each is given, and what waits for what.

It is pure: it learns what jobs did through `Results`, and all else through `World`. The fleet
drives it from gates in Redis; run replay and previews drive it from memory.
"""
