"""One recorded command, from the checks before it to the journal after it.

The real run comes first. Whatever fails here before the tool starts, the tool runs without us;
whatever fails later, it is left to finish. Either way there is one warning. Nothing is journalled
until the tool has ended, and heavy modules load while it runs.
"""

import ctypes
import hashlib
import json
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from shadowplan.addresses.sources import OPENTOFU_HOST
from shadowplan.errors import InputError, ShadowplanError, raised_at
from shadowplan.providers.mirror import OS
from shadowplan_workers.recorder.proxy.listener import Proxy
from shadowplan_workers.recorder.tool.command import RECORDED, Command, parse_command
from shadowplan_workers.recorder.tool.installed import installed_providers
from shadowplan_workers.recorder.tool.queries import DEFAULT_WORKSPACE, Tool
from shadowplan_workers.recorder.tool.running import become, exit_code, run_tool

if TYPE_CHECKING:
    from shadowplan.client.session import Session
    from shadowplan.service.recording.links import RecordedLinks
    from shadowplan_workers.recorder.tool.stack_files import ToolsFiles
    from shadowplan_workers.recorder.tool.state_and_plan import StateAndPlan

T = TypeVar("T")
Tell = Callable[[str], None]

_CLOSE_ON_EXEC = 1
_AUTOMATION = "TF_IN_AUTOMATION"
_REMOTE_BACKENDS = ("remote", "cloud")
_NAMED_TWINS = 3


def record(
    words: Sequence[str],
    stack: str | None,
    unit_of: Sequence[Path] = (),
    *,
    message: str = "",
    warn: Tell,
    note: Tell,
) -> int:
    """Run the tool and return its exit code. One that is not recorded takes this process over.

    Under Terragrunt, `unit_of` has the folders that it started in, and `stack` is a prefix.
    """
    command = parse_command(words, os.environ)
    if not command.calls_providers:
        note(f"Only {', '.join(RECORDED)} are recorded.")
        become(words)
    with ExitStack() as cleanup:
        recording = _Recording(command, cleanup)
        try:
            recording.prepare(stack, unit_of)
        except Exception as error:
            cleanup.close()
            warn(f"This run is not recorded. {_explained(error)}")
            become(words)
        status = recording.run()
        try:
            outcome = recording.finish(status, message)
        except (Exception, KeyboardInterrupt) as error:
            warn(f"This run was not recorded, or only in part. {_explained(error)}")
        else:
            if outcome:
                _report(outcome, warn, note)
        with suppress(KeyboardInterrupt):
            cleanup.close()
    return exit_code(status)


class _Outcome(NamedTuple):
    stack: str
    jobs: int
    instances: int
    twins: list[str]  # The addresses whose calls could not be told apart.
    unnamed: list[str]  # The type of each apply that has no address.
    files_problem: str


class _Recording:
    def __init__(self, command: Command, cleanup: ExitStack) -> None:
        self._command = command
        self._cleanup = cleanup
        self._tool = Tool(command)
        self._words = command.words
        self._added: dict[str, str] = {}
        self._plan_path = command.saved_plan
        self._plan_stamp: object = None
        self._before: bytes | None = None

    def prepare(self, stack: str | None, unit_of: Sequence[Path]) -> None:
        if OS != "linux":
            raise InputError("Recording needs Linux.")
        self._providers = installed_providers(self._command.folder, os.environ)
        if not self._providers and self._needs_providers():
            raise InputError(
                f"{self._command.folder} has no installed provider that can be recorded. "
                f"Run `{self._tool.name} init` there."
            )
        self._proxy = Proxy()
        self._cleanup.callback(self._proxy.close)
        checked = _meanwhile(lambda: self._tool.check_providers(self._providers))
        self._name_stack(stack, unit_of)
        self._applied_plan = self._plan_digest(self._command.saved_plan)
        self._variables = _meanwhile(self._plan_variables)
        checked.result()
        if self._command.verb == "plan":
            self._keep_plan()
        changed = list(self._added)
        self._added |= self._proxy.listen(self._providers.values(), self._command.folder, changed)
        self._tool.environment = os.environ | self._added
        if not self._providers:  # Otherwise the state is read when the tool first wants one.
            self._read_state()

    def run(self) -> int:
        return run_tool(
            self._words,
            self._tool.environment,
            started=self._started,
            also_received=self._proxy.also_received,
        )

    def finish(self, status: int, message: str) -> _Outcome | None:
        """Hand the run to the service, unless the tool failed before it came to do anything."""
        traffic = self._proxy.traffic()
        succeeded = status == 0 or (status == 2 and self._command.flag("detailed-exitcode"))
        if self._before is None or (self._providers and not traffic.schema_calls):
            if not status:
                raise InputError("The tool used no provider on this machine.")
            return None
        if not (self._providers or succeeded) and self._tool.state(after=True) == self._before:
            return None
        reading_files = _meanwhile(self._read_files)
        reporting = _meanwhile(lambda: self._reported(reading_files, succeeded=succeeded))
        linking = _meanwhile(lambda: self._links(reading_files.result()))
        self._loaded.result()
        from shadowplan.service.files import Files
        from shadowplan.service.recording.writing import RecordRun
        from shadowplan_workers.recorder.attribution.calls import read_calls
        from shadowplan_workers.recorder.attribution.objects import attribute
        from shadowplan_workers.recorder.journalling.packing import RunPacker

        calls = read_calls(traffic, only_applies=bool(self._command.saved_plan))
        reported, (gathered, problem) = reporting.result(), reading_files.result()
        attribution = attribute(calls, reported)
        workspace = self._tool.workspace
        run = RunPacker(self._providers, calls, reported, attribution, gathered, workspace).pack()
        files = Files.of(gathered) if gathered and not problem else None
        destination = self._destination
        recording = RecordRun(
            destination.name,
            run.pack(),
            files,
            destination.unit,
            destination.other_names,
            links=linking.result(),
            applies=self._command.verb in ("apply", "destroy"),
            is_partial=self._command.only_reads or reported.plan_leaves_out_instances,
            succeeded=succeeded,
            tool_version=self._version.result(),
            message=message,
            saves_plan=self._plan_digest(self._command.value("out")) if succeeded else "",
            applies_plan=self._applied_plan,
        )
        answer = self._connected().call(recording)
        twins = {str(history.address) for history in attribution.histories if history.ambiguous}
        return _Outcome(
            stack=answer.stack,
            jobs=sum(len(instance.steps) for instance in run.instances),
            instances=sum(bool(instance.steps) for instance in run.instances),
            twins=sorted(twins),
            unnamed=attribution.unnamed,
            files_problem=problem,
        )

    def _needs_providers(self) -> bool:
        try:
            return self._tool.needs_providers()
        except InputError:
            return True

    def _read_files(self) -> "ToolsFiles":
        self._loaded.result()
        from shadowplan_workers.recorder.tool.stack_files import ToolsFiles, read_tools_files

        is_tofu = any(source.startswith(f"{OPENTOFU_HOST}/") for source in self._providers)
        is_tofu = is_tofu or "tofu" in self._tool.name
        try:
            planned = self._variables.result()
        except InputError as error:
            return ToolsFiles(None, str(error))
        unit = self._destination.folder
        return read_tools_files(
            self._command, self._settings, planned, self._tool.backend, is_tofu=is_tofu, unit=unit
        )

    def _links(self, files: "ToolsFiles") -> "RecordedLinks":
        from shadowplan_workers.recorder.neighbours import recorded_links

        sources = files.gathered.sources if files.gathered else None
        return recorded_links(self._tool, sources, self._destination)

    def _plan_digest(self, path: str) -> str:
        """Return what tells a plan file from any other, or nothing if there is no such file."""
        with suppress(OSError), (self._command.folder / path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
        return ""

    def _plan_variables(self) -> dict[str, object]:
        """Return a saved plan's variables. Call it before the apply, which may remove the plan."""
        saved = self._command.saved_plan
        variables = json.loads(self._tool.plan(saved)).get("variables", {}) if saved else {}
        return {name: variable.get("value") for name, variable in variables.items()}

    def _name_stack(self, given: str | None, unit_of: Sequence[Path]) -> None:
        from shadowplan.journal.stacks import check_stack_name
        from shadowplan.settings import load_settings
        from shadowplan_workers.recorder.destination import Destination
        from shadowplan_workers.recorder.unit_names import identify_unit

        self._settings = load_settings()
        if given is None and not self._settings.embedded:
            raise InputError("On a shared journal the stack must be named. Add --stack NAME.")
        folder = self._command.folder
        if unit_of:
            destination = identify_unit(given or "", folder, unit_of)
        else:
            destination = Destination(folder.name if given is None else given)
        check_stack_name(destination.name)
        if self._tool.workspace != DEFAULT_WORKSPACE:
            destination = destination.in_workspace(self._tool.workspace)
        check_stack_name(destination.name)
        self._destination = destination

    def _keep_plan(self) -> None:
        """Have the tool save its plan. A plan holds secrets, so by default it goes to memory."""
        command = self._command
        self._plan_path = command.value("out")
        self._plan_stamp = self._stamp()
        remote = self._tool.backend.get("type") in _REMOTE_BACKENDS
        if self._plan_path or remote or command.value("generate-config-out"):
            return
        if not self._tool.can_enter(f"/proc/{os.getpid()}/fd"):
            return
        # Portable builds of Python, such as conda's, have no `os.memfd_create`.
        if (memory := ctypes.CDLL(None).memfd_create(b"plan", _CLOSE_ON_EXEC)) < 0:
            return
        self._cleanup.callback(os.close, memory)
        self._plan_path = f"/proc/{os.getpid()}/fd/{memory}"
        self._words = command.with_option(f"-out={self._plan_path}")
        self._added[_AUTOMATION] = "1"  # Or the tool would advise applying that path.

    def _stamp(self) -> object:
        with suppress(OSError):
            status = (self._command.folder / self._plan_path).stat()
            return status.st_size and status.st_mtime_ns
        return 0

    def _started(self, pid: int) -> None:
        self._proxy.follow(pid, self._read_state)
        self._loaded = _meanwhile(self._load)
        self._version = _meanwhile(self._tool.version)

    def _read_state(self) -> None:
        self._before = self._tool.state(after=False)

    def _load(self) -> None:
        """Import the heavy modules and start to connect, while the tool runs."""
        for name in ("journalling.packing", "tool.stack_files"):
            import_module(f"{__package__}.{name}")
        import_module("shadowplan.service.recording.writing")
        from shadowplan.client.session import Session

        self._session = self._cleanup.enter_context(Session(self._settings))
        self._connecting = _meanwhile(lambda: self._session.is_recorded(self._destination.name))

    def _connected(self) -> "Session":
        """Return the session. It connects anew if Redis was away, since a run can be long."""
        if not self._connecting.done():
            self._connecting.result()
        return self._session

    def _reported(self, files: "Future[ToolsFiles]", *, succeeded: bool) -> "StateAndPlan":
        command, tool = self._command, self._tool
        written = self._plan_path and self._stamp() not in (0, self._plan_stamp)
        plan = None
        # After a provider upgrade, the tool cannot show a plan that -target kept from some objects.
        with suppress(InputError):
            plan = tool.plan(self._plan_path) if written else None
        after = None if command.verb == "plan" else tool.state(after=True)
        self._loaded.result()
        from shadowplan.values import exact_json
        from shadowplan_workers.recorder.tool.declarations import ConfigFacts
        from shadowplan_workers.recorder.tool.state_and_plan import (
            StateAndPlan,
            changes_outputs,
            read_plan,
            respelled,
            state_of,
        )

        gathered = files.result().gathered
        shown = None if plan is None else exact_json.loads(plan)
        return StateAndPlan(
            before=state_of(self._before or b"", "The state before the run"),
            after=None if after is None else state_of(after, "The state after the run"),
            plan=None if shown is None else read_plan(shown),
            changes_outputs=shown is not None and changes_outputs(shown),
            declarations=ConfigFacts(gathered.config if gathered else None),
            succeeded=succeeded,
            applies=command.verb in ("apply", "destroy") and not command.flag("refresh-only"),
            destroys=command.destroys,
            targeted=any(name.startswith(("target", "exclude")) for name, _ in command.options),
            replaced=frozenset(respelled(address.strip()) for address in command.values("replace")),
        )


def _meanwhile(work: Callable[[], T]) -> "Future[T]":
    """Start some work in a thread that cannot keep the process from ending."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _report(outcome: _Outcome, warn: Tell, note: Tell) -> None:
    stack = outcome.stack
    note(f"Recorded {outcome.jobs:,} jobs of {outcome.instances:,} instances in the stack {stack}.")
    gaps = []
    if twins := outcome.twins:
        more = f" and {len(twins) - _NAMED_TWINS:,} more" if len(twins) > _NAMED_TWINS else ""
        named = ", ".join(twins[:_NAMED_TWINS]) + more
        gaps.append(f"The calls of {named} cannot be told apart from a twin's, and were left out.")
    if types := sorted(set(outcome.unnamed)):
        gaps.append(
            f"An apply of {', '.join(types)} left nothing in the state to name it by, and was "
            "left out. A saved plan would have named it."
        )
    if gaps:
        warn(" ".join([*gaps, "The state was recorded in full."]))
    if outcome.files_problem:
        warn(f"No preview will cover this stack: {outcome.files_problem}")


def _explained(error: BaseException) -> str:
    """Describe an error. Only our own are quoted, since another's text could hold a value."""
    if isinstance(error, ShadowplanError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "It was interrupted."
    if isinstance(error, OSError):
        return f"{error.filename or 'The system'}: {error.strerror}."
    return f"This is a bug in shadowplan: {raised_at(error)}. Please report it."
