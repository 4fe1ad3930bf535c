"""The HTTP API. It only carries requests to the service, which checks rights and masks values.

| Module | Holds |
|---|---|
| `app.py` | A handler for each operation that has a route, and the OpenAPI document |
| `admission.py` | What happens before a body is read: the token, and the limits |
| `threads.py` | The threads that perform operations |
| `waiting.py` | Waiting for runs, and streaming their events, with no thread for each caller |
| `problems.py` | Errors as RFC 9457 problems |
"""
