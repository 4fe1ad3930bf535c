"""The processes of shadowplan. Nothing here is public but the command line."""

import gc

# These processes make many objects and few cycles. By default, collection takes a tenth of a start.
gc.set_threshold(20_000, 20, 20)
