"""Taking in a run of terraform or tofu, which the recorder has watched."""
