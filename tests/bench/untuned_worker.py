"""`shadowplan worker`, less the piece of tuning that WITHOUT names."""

import os

from shadowplan_workers import worker
from shadowplan_workers.cli.main import main

without = os.environ["WITHOUT"]
if without == "one core":
    worker.keep_to_one_core = lambda: None
elif without == "batch scheduling":
    worker.schedule_as_batch = lambda: None
main()
