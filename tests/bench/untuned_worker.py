"""`shadowplan worker`, less the piece of tuning that WITHOUT names."""

import gc
import os

import redis

from shadowplan.journal import connection
from shadowplan_workers import worker
from shadowplan_workers.cli.main import main

without = os.environ["WITHOUT"]
if without == "one core":
    worker.keep_to_one_core = lambda: None
elif without == "batch scheduling":
    worker.schedule_as_batch = lambda: None
elif without == "rarer collection":
    gc.set_threshold(700, 10, 10)
    gc.freeze = lambda: None
elif without == "direct Redis commands":
    connection._Client.execute_command = redis.Redis.execute_command
main()
