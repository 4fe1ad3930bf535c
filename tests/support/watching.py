"""One pass of the drift watch, with no scheduler to wait for."""

from shadowplan.fleet.queue.model import Request
from shadowplan.service.backend import Backend
from shadowplan.settings import load_settings


def watch_once(fleet, stack):
    with Backend(load_settings(journal_url=fleet.url, key=fleet.key)) as backend:
        run = backend.submit(Request(kind="refresh", stack=stack, background=True))
    return fleet.client.run(run.id).wait()


def strict(stack):
    """The provider then reads changes to `data` back, except in the server's own fields."""
    for block in stack["resource"]["restapi_object"].values():
        block |= {"ignore_server_additions": False, "ignore_changes_to": ["id", "seen"]}
    return stack
