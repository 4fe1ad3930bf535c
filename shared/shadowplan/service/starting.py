"""Starting a run: checking what the caller asks for, and queueing it."""

import re
from typing import Annotated, Any

import msgspec

from shadowplan.addresses import parse_address, parse_endpoint
from shadowplan.config.inputs import Given, Sources
from shadowplan.config.merging import with_options
from shadowplan.errors import InputError
from shadowplan.fleet.queue.model import Request, RunKind
from shadowplan.formats.state_file import read_state
from shadowplan.journal.stacks import check_stack_name
from shadowplan.service.backend import Backend
from shadowplan.service.files import Files, store_files
from shadowplan.service.finding import find_run_of_plan
from shadowplan.service.operation import Caller, Need, Operation, right_to_start
from shadowplan.service.past import inputs_of_run
from shadowplan.service.runs import RunStatus, status_of
from shadowplan.service.stacks import refuse_if_read
from shadowplan.service.templates import template_sources
from shadowplan.service.variables import check_variables_of_apply

__all__ = ["RunKind", "StartRun", "check_stack_name"]

_LONGEST_MESSAGE = 4000
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SECONDS_IN_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_DURATION = r"([0-9]++(?:\.[0-9]++)?)([smhd]|$)"

# The fields that each kind of run takes. Any other is refused, and never ignored.
_OF_EVERY_RUN = {"stack", "kind", "idempotency_key", "parallelism", "message"}
_INPUTS = {"files", "template", "variables", "given"}
_PLANNING = _INPUTS | {"targets", "exclude", "refresh", "upgrade"}
_CHANGING = _PLANNING | {"destroy", "replace", "max_age", "refresh_only"}
_FIELDS_OF_KIND: dict[RunKind, set[str]] = {
    "plan": _CHANGING | {"from_run"},
    "apply": {"force"} | _CHANGING | {"from_run"},
    "destroy": {"force"} | _PLANNING,
    "refresh": _INPUTS | {"targets", "exclude"},
    "import": _INPUTS | {"targets", "object_id"},
    "resolve": {"targets", "object_id", "absent"},
    "taint": {"targets"},
    "untaint": {"targets"},
    "remove": {"targets"},
    "move": {"targets"},
    "push": _INPUTS | {"state", "state_name", "force"},
    "take-over": _INPUTS,
}
# Fields that do not go together, since one of them would have no effect.
_CONFLICTS = [
    ("template", "files"),
    ("from_run", "files"),
    ("from_run", "template"),
    ("exclude", "targets"),
    ("replace", "destroy"),
    ("max_age", "destroy"),
    ("refresh_only", "destroy"),
    ("refresh_only", "replace"),
    ("refresh_only", "refresh"),
    ("refresh_only", "max_age"),
    ("refresh_only", "upgrade"),
]
_OPTION_OF_FIELD = {"files": "a PATH", "targets": "--target", "refresh": "--no-refresh"}
_KINDS_WITH_ONE_INSTANCE = ("import", "resolve", "taint", "untaint")


class StartRun(Operation[RunStatus]):
    """Queue a run, and return at once. With no files, it uses those that the stack has.

    Any kind but a plan and a refresh needs the right "apply". Sending files or a state needs the
    right "files" too. A repeated idempotency key returns the first run.
    """

    right = "plan"
    route = "POST stacks/{stack}/runs"
    http_status = 202

    stack: str
    kind: RunKind
    files: Files | None = None
    template: str | None = None  # Its files replace the stack's, which keeps its variables.
    from_run: str | None = None  # Use the files and variables of this run of the stack.
    variables: dict[str, Any] = {}  # Plain values. They win over `given`.
    given: tuple[Given, ...] = ()  # Variables as options and variable files give them.
    plan_id: str | None = None  # Apply this saved plan.
    destroy: bool = False
    refresh: bool = True
    upgrade: bool = False
    max_age: float | str = 0  # Seconds, or text such as "15m".
    targets: tuple[str, ...] | None = None  # For an import or an edit of state, its addresses.
    exclude: tuple[str, ...] = ()
    replace: tuple[str, ...] = ()
    refresh_only: bool = False
    object_id: str | None = None  # Of the object to import, or to resolve an unknown outcome with.
    absent: bool = False  # The create whose outcome is unknown made no object.
    state: bytes = b""  # The state file to push.
    state_name: str = "the state"  # What messages call it.
    force: bool = False  # Overwrite state with a push, or destroy a stack that others read.
    parallelism: Annotated[int, msgspec.Meta(ge=0, le=1_000_000)] = (
        0  # The most jobs at once. Zero is no limit.
    )
    idempotency_key: str | None = None
    message: str = ""  # Why the run is asked for. Whoever may read the stack's runs can read it.

    def needs(self) -> list[Need]:
        needs: list[Need] = [right_to_start(self.kind)]
        if self.files is not None or self.kind == "push":
            needs.append("files")
        return needs

    def perform(self, backend: Backend, caller: Caller) -> RunStatus:
        check_stack_name(self.stack)
        self.check_options()
        if self.plan_id is None:
            request = self._new_request(backend, caller)
        else:
            request = self._saved_plan_request(backend, caller, self.plan_id)
        check_message(self.message)
        message = self.message or request.message
        request = msgspec.structs.replace(request, by=caller.name, message=message)
        _check_types(request)
        destroys_all = request.destroy and request.kind != "plan" and not request.is_partial
        if destroys_all and not self.force:
            refuse_if_read(backend, caller, self.stack, "destroyed")
        run = backend.submit(
            request, idempotency_key=self.idempotency_key, parallelism=self.parallelism
        )
        return status_of(run)

    def _saved_plan_request(self, backend: Backend, caller: Caller, plan_id: str) -> Request:
        from shadowplan.config.gather import read_given

        plan_run = find_run_of_plan(backend, caller, plan_id)
        planned_for = plan_run.stack
        if planned_for != self.stack:
            raise InputError(
                f"The plan {plan_id} is for the stack {planned_for}, not {self.stack}."
            )
        if self.kind == "destroy" and _is_other_than_destroy(backend, plan_run.id):
            raise InputError(
                f'The plan {plan_id} is no destroy. Plan with "destroy": true, or carry this one '
                'out with the kind "apply".'
            )
        variables = (*self.given, *read_given(self.variables))
        if variables:
            check_variables_of_apply(backend, plan_run.id, variables)
        return Request(
            kind=self.kind,
            stack=self.stack,
            plan_id=plan_id,
            force=self.force,
            variables=variables,
            by_token=bool(variables) and not caller.has_key,
            message=plan_run.message,
        )

    def _new_request(self, backend: Backend, caller: Caller) -> Request:
        from shadowplan.config.gather import read_given

        targets = self._checked_targets()
        replaced = tuple(str(parse_address(address)) for address in self.replace)
        max_age = seconds(self.max_age)
        variables = (*self.given, *read_given(self.variables))
        brings_inputs = self.files is not None or bool(variables) or self.kind == "push"
        by_token = brings_inputs and not caller.has_key
        sources = self._sources(backend, caller)
        if self.from_run is not None:
            sources, came_by_token = inputs_of_run(backend, caller, self.stack, self.from_run)
            by_token |= came_by_token
        is_plain_refresh = self.refresh_only and self.kind == "apply"
        return Request(
            kind="refresh" if is_plain_refresh else self.kind,
            stack=self.stack,
            sources=with_options(sources, variables).pack() if sources else b"",
            keeps_variables=self.template is not None,
            goes_back=self.from_run is not None,
            variables=() if sources else variables,
            exclude=tuple(str(parse_endpoint(excluded)) for excluded in self.exclude),
            refresh_only=self.refresh_only and not is_plain_refresh,
            destroy=self.destroy or self.kind == "destroy",
            refresh=self.refresh,
            upgrade=self.upgrade,
            max_age=max_age,
            targets=targets,
            replace=replaced,
            import_id=self.object_id,
            state_file=self.state,
            state_file_name=self.state_name if self.kind == "push" else "",
            force=self.force,
            by_token=by_token,
        )

    def _sources(self, backend: Backend, caller: Caller) -> Sources | None:
        """Return the files that the run brings. With none, it has those of the stack."""
        if self.template is not None:
            return template_sources(backend, self.template)
        if self.files is not None:
            return store_files(backend, caller, self.files)
        if self.kind == "refresh" and (self.given or self.variables):
            record = backend.record(self.stack)
            if record and record.recorded:
                raise InputError(
                    f"{self.stack} is recorded, so a refresh uses the variables that it was "
                    "recorded with. Leave them out."
                )
        return None

    def check_options(self) -> None:
        """Refuse fields that do not go together, or that this kind of run would ignore."""
        if self.plan_id is not None:
            if self.kind not in ("apply", "destroy"):
                raise InputError(f"A saved plan goes with an apply, and not with a {self.kind}.")
            if self._fields_beyond({"plan_id", "force", "given", "variables"}):
                raise InputError(
                    "A saved plan is applied as it is. Give only its id, or plan again."
                )
            return
        if unused := self._fields_beyond(_FIELDS_OF_KIND[self.kind]):
            raise InputError(f"A run of the kind {self.kind} takes no {unused[0]}. Leave it out.")
        given = self._fields_beyond(set())
        for first, second in _CONFLICTS:
            if first in given and second in given:
                raise InputError(
                    f"{_option_of(first)} does not go with {_option_of(second)}. Leave one out."
                )
        has_files = self.files is not None or self.template is not None
        if self.kind in ("push", "take-over") and (self.given or self.variables) and not has_files:
            raise InputError("Variables are kept only with files. Give the stack's files too.")
        if self.force and self.kind == "apply" and not self.destroy:
            raise InputError("--force goes only with a destroy. Leave it out.")
        if self.kind == "import" and self.object_id is None:
            raise InputError("An import needs the id of the object.")
        if self.kind == "resolve" and (self.object_id is not None) == self.absent:
            raise InputError(
                f"Say what became of {', '.join(self.targets or ['the create'])}: give its "
                "object's id, or say that it is absent."
            )
        if self.kind == "push":
            read_state(self.state, self.state_name)

    def _checked_targets(self) -> tuple[str, ...]:
        targets = self.targets or ()
        if self.kind in _KINDS_WITH_ONE_INSTANCE:
            if len(targets) != 1:
                raise InputError(f"A run of the kind {self.kind} needs one address in targets.")
            return (str(parse_address(targets[0])),)
        if self.kind == "move" and len(targets) != 2:
            raise InputError("A move needs two addresses in targets: the old one, and the new.")
        if self.kind == "remove" and not targets:
            raise InputError("Name in targets what is to be removed from state.")
        if self.targets is not None and not targets:
            raise InputError(
                "targets is empty, and a run with no target covers the whole stack. Leave it out "
                "if you mean that."
            )
        return tuple(str(parse_endpoint(target)) for target in targets)

    def _fields_beyond(self, allowed: set[str]) -> list[str]:
        """Return the names of the fields that were given, and that are not among these."""
        plain = StartRun(self.stack, self.kind)
        return [
            name
            for name in self.__struct_fields__
            if name not in allowed | _OF_EVERY_RUN and getattr(self, name) != getattr(plain, name)
        ]


def _is_other_than_destroy(backend: Backend, plan_run: str) -> bool:
    try:
        return not backend.runs.context(plan_run).request.destroy
    except InputError:  # The worker refuses a plan that is gone, unless this repeats a request.
        return False


def _option_of(field: str) -> str:
    return _OPTION_OF_FIELD.get(field, f"--{field.replace('_', '-')}")


def check_message(message: str) -> None:
    """Refuse a run's message that is no text, or is too long to keep with every run."""
    if not isinstance(message, str) or _SURROGATE.search(message):
        raise InputError("The message is not UTF-8 text. Type it again.")
    if len(message) > _LONGEST_MESSAGE:
        raise InputError(
            f"The message has {len(message):,} characters. Shorten it to {_LONGEST_MESSAGE:,}."
        )


def seconds(age: float | str) -> float:
    """Read a number of seconds, or text such as "90s", "15m" or "1h30m"."""
    if not re.fullmatch(f"(?:{_DURATION})+", str(age)):
        raise InputError(f"{age!r} is no age. Write one such as 90s, 15m, 2h or 1d.")
    parts = re.findall(_DURATION, str(age))
    return sum(float(number) * _SECONDS_IN_UNIT[unit] for number, unit in parts)


def _check_types(request: Request) -> None:
    """Refuse what a Python caller gave with a wrong type, since no worker could read it."""
    try:
        msgspec.msgpack.decode(msgspec.msgpack.encode(request), type=Request)
    except (TypeError, msgspec.ValidationError) as error:
        problem = str(error).replace("$.", "").replace("import_id", "id")
        raise InputError(f"An argument has the wrong type: {problem}.") from None
