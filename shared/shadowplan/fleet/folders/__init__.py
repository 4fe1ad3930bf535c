"""Where a run's providers and provisioners work, and what becomes of the files that they write."""
