"""Every operation that a caller can ask for. Rights are checked and values are masked here, once.

An operation is a struct that holds the request, and whose `perform` method returns the answer:

    outputs = service.call(GetOutputs(stack="shop"))

Requests and answers are msgspec types, so they cross HTTP unchanged. Files are gathered on the
caller's side, by `client/session.py`. The service never reads a caller's disk.

| Module | Holds |
|---|---|
| `operation.py` | The base class of operations, the caller, and the interface of a service |
| `rights.py` | Who may ask for what |
| `local.py`, `backend.py` | The service of a key holder's process, and its connections |
| The others | The operations, by subject |
"""
