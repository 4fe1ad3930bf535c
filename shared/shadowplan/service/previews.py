"""Previews: planning stacks with other files or providers, and storing nothing.

A service that only enqueues runs never loads the means to start a provider, so those are imported
where they are used.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from msgspec.structs import replace

from shadowplan.config.bundle import Bundle
from shadowplan.config.inputs import Given
from shadowplan.config.merging import ProposedInputs, checkout_key, merge_variables
from shadowplan.config.path_arguments import paths_leading_up
from shadowplan.config.repository import RepositoryId
from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.fleet.stacks import known_names
from shadowplan.journal.links import Graph
from shadowplan.service.backend import Backend
from shadowplan.service.files import Files
from shadowplan.service.operation import Caller, Line, Operation
from shadowplan.service.templates import proposed_files
from shadowplan.shadow_settings import MAX_SKIPPED, IgnoreRule, ShadowSettings
from shadowplan.values import exact_json
from shadowplan.values.globs import matches

if TYPE_CHECKING:
    from shadowplan.config.model import Config
    from shadowplan.replay.findings.report import ReplayReport
    from shadowplan.replay.findings.verdicts import Verdict
    from shadowplan.replay.preview.estate import StackRunner
    from shadowplan.replay.preview.model import Proposal, StackTask

PROPOSED = "the proposed files"

LONGEST_PREVIEW_SECONDS = 3600

# Why a stack gets no files from a proposal that was meant for it.
Absence = Literal["root-gone", "repository-unknown", "not-rendered", "unreadable"]
_WHY_ABSENT: dict[Absence, str] = {
    "root-gone": "its root module is gone from the proposed files",
    "repository-unknown": "its repository is not known yet; apply or record it once from git",
    "not-rendered": "it is a Terragrunt unit, which only --terragrunt renders",
    "unreadable": "the proposed files cannot be read here",
}


class PreviewReport(msgspec.Struct, kw_only=True):
    exit_code: int  # 2 if there is a finding, else 1 if there is a shortfall, else 0.
    is_clear: bool  # There is no finding, and everything was covered.
    is_empty: bool  # There was nothing to try.
    shortfalls: list[str]  # Why it does not pass, findings apart.
    lines: list[Line]
    markdown: str  # A pull request's comment.
    document: msgspec.Raw  # What `preview --json` prints.

    @classmethod
    def of(cls, turns: Sequence["ReplayReport"], shortfalls: Sequence[str] = ()) -> "PreviewReport":
        """Sum up the reports of a command. Each further version of a provider has a turn."""
        from shadowplan.replay.findings.markdown import markdown
        from shadowplan.replay.findings.report import ReplayReport

        whole, lines = ReplayReport(turns[0].candidate), list[Line]()
        for report in turns:
            whole.extend(report)
            if lines:
                lines.append(("plain", ""))
            if not report.is_empty:
                lines += report.lines()
        distinct = list(dict.fromkeys(filter(None, shortfalls)))
        coverage = whole.coverage
        return cls(
            exit_code=2 if whole.has_findings else int(bool(distinct)),
            is_clear=bool(coverage.checked) and not (coverage.uncovered or whole.has_findings),
            is_empty=whole.is_empty,
            shortfalls=distinct,
            lines=lines,
            markdown=markdown(whole, distinct),
            document=msgspec.Raw(exact_json.dumps(whole.document())),
        )


class PreviewTarget(msgspec.Struct, kw_only=True):
    """Where a stack's files came from, so that a caller can find them in its own checkout."""

    name: str
    recorded: bool = False
    tofu_files: bool = True  # False if Terraform runs it, which passes over `.tofu` files.
    has_folder: bool = True  # It was not given as a dict.
    repository: RepositoryId | None = None
    root: str = ""  # From the top of the repository.
    is_unit: bool = False  # Terragrunt runs it.
    unit: str = ""  # The unit's folder, from the top of the repository, if that is known.
    variable_files: list[str] = []
    backend_files: list[str] = []  # Those that `init -backend-config` was given.
    # Only for a caller who may preview it: paths beside its root that its variables name.
    likely_files: list[str] = []
    # Likewise, and only on request: the source and version of its local and registry modules.
    modules: dict[str, tuple[str, str]] = {}


class PreviewTargets(msgspec.Struct):
    stacks: list[PreviewTarget]


class ListPreviewTargets(Operation[PreviewTargets]):
    """List the matching stacks, each with the repository and the folder of its files."""

    right = "read"
    route = "GET preview-targets"

    patterns: tuple[str, ...] = ("*",)
    with_modules: bool = False

    def perform(self, backend: Backend, caller: Caller) -> PreviewTargets:
        from shadowplan.journal.stack_files import StackFiles
        from shadowplan.replay.records import JournalRecords, stack_files

        records, targets = JournalRecords(backend.journal), []
        is_dict: dict[str, bool] = {}  # By bundle.
        for name in _matching(backend, caller, self.patterns):
            files = StackFiles()
            with suppress(RecordError, WrongKeyError):  # Its preview will say so.
                files = stack_files(records, name) or files
            target = PreviewTarget(name=name, recorded=files.recorded, unit=files.unit)
            if sources := files.sources:
                target.repository, target.root = sources.repository, sources.root
                target.tofu_files = sources.tofu_files or not files.recorded
                target.is_unit = bool(files.unit) or "/.terragrunt-cache/" in sources.cwd
                keys = {checkout_key(value, sources) for value in sources.variables}
                target.variable_files = sorted(keys - {""})
                target.backend_files = sorted(sources.backend_files) if files.recorded else []
                if caller.can("preview"):
                    texts = "\n".join(value.text for value in sources.variables)
                    target.likely_files = sorted(paths_leading_up(texts))
                    if self.with_modules and sources.bundle:
                        target.modules = _modules_in(records.bundle(sources.bundle))
                if sources.bundle and not sources.repository and sources.bundle not in is_dict:
                    is_dict[sources.bundle] = "" in records.bundle(sources.bundle).files
                target.has_folder = not (is_dict.get(sources.bundle) or "" in sources.files)
            targets.append(target)
        return PreviewTargets(targets)


def _modules_in(bundle: Bundle) -> dict[str, tuple[str, str]]:
    """Return the sources and versions by call. A URL may hold a credential, so it is left out."""
    from shadowplan.config.module_sources import parse_source

    return {
        key: (placed.source, placed.version)
        for key, placed in bundle.modules.items()
        if placed.source and parse_source(placed.source).kind in ("local", "registry")
    }


class FileError(msgspec.Struct, frozen=True):
    """A mistake that keeps proposed files from being read at all."""

    message: str
    file: str = ""
    line: int = 0


class ProposedRoot(msgspec.Struct, frozen=True, kw_only=True):
    """One root module of a proposal, or why there is none, and the stacks that it is meant for.

    A stack that several roots name gets the first that has the modules which its variables choose.
    """

    stacks: tuple[str, ...]
    files: Files | None = None
    inputs: ProposedInputs | None = None
    errors: tuple[FileError, ...] = ()
    absence: Absence | None = None
    detail: str = ""


class PreviewStacks(Operation[PreviewReport]):
    """Plan stacks with other files or providers, and report what that adds to their plans today.

    Give `roots`, which name their own stacks. Or give `patterns`, with a `template` or only with
    `candidates`. A stack that reads a changed output is previewed too.
    """

    right = "preview"
    route = "POST previews"

    patterns: tuple[str, ...] = ()
    roots: tuple[ProposedRoot, ...] | None = None
    template: str | None = None
    given: tuple[Given, ...] = ()  # Variables that go with the template.
    candidates: tuple[str, ...] = ()
    refresh: bool = True
    read_data: tuple[str, ...] = ()
    ignore: tuple[IgnoreRule, ...] = ()
    max_skipped: Annotated[str, msgspec.Meta(pattern=MAX_SKIPPED)] = "0"
    notes: tuple[str, ...] = ()  # What the caller found while gathering, for the report.

    def longest_wait(self) -> float:
        return LONGEST_PREVIEW_SECONDS

    def perform(self, backend: Backend, caller: Caller) -> PreviewReport:
        from shadowplan.replay.filters import line_ups
        from shadowplan.replay.findings.shortfalls import shortfall

        if self.roots is not None and self.template is not None:
            raise InputError("Give either files, such as a PATH, or a template.")
        if not (self._has_files or self.candidates) or (self.given and self.template is None):
            raise InputError("Give the files to preview, a template, or only candidates.")
        reports, shortfalls = [], []
        with stack_runner(backend, caller) as runner:
            for candidates in line_ups(self.candidates) or [()]:
                reports.append(report := self._turn(backend, caller, runner, candidates))
                if report.is_empty:
                    patterns = ", ".join(self.patterns)
                    shortfalls.append(
                        f"No stack that holds anything matches {patterns}. Check --stack."
                    )
                else:
                    shortfalls.append(shortfall(report, self.max_skipped))
        return PreviewReport.of(reports, shortfalls)

    @property
    def _has_files(self) -> bool:
        return self.roots is not None or self.template is not None

    def _turn(
        self, backend: Backend, caller: Caller, runner: "StackRunner", candidates: tuple[str, ...]
    ) -> "ReplayReport":
        from shadowplan.replay.findings.report import ReplayReport
        from shadowplan.replay.preview.estate import preview_estate

        proposed = [PROPOSED] if self._has_files else []
        report = ReplayReport(",".join([*candidates, *proposed]))
        report.warnings.update(self.notes)
        options = ShadowSettings(
            candidate=candidates, refresh=self.refresh, read_data=self.read_data, ignore=self.ignore
        )
        visible = set(_matching(backend, caller, ("*",)))
        left_out = set()
        for root in self.roots or ():
            for stack in visible.intersection(root.stacks if root.files is None else ()):
                left_out.add(stack)
                for verdict in _without_files(backend, stack, root):
                    report.add(verdict)
        tasks = list(self._tasks(backend, caller, options, visible))
        for result in preview_estate(runner, tasks, Graph(backend.journal), caller.sees, left_out):
            report.add_hidden(result.hidden)
            for verdict in result.verdicts:
                report.add(verdict)
        return report

    def _tasks(
        self, backend: Backend, caller: Caller, options: ShadowSettings, visible: set[str]
    ) -> Iterator["StackTask"]:
        from shadowplan.replay.preview.model import StackTask

        proposals: dict[str, Proposal | None] = {}
        for root in reversed(self.roots or ()):
            if root.files:
                proposal = proposal_of(root.files, root.inputs)
                stacks = visible.intersection(root.stacks)
                if contested := stacks.intersection(proposals):
                    config = root.files.parsed().config
                    for stack in contested:
                        if not _fits(backend, stack, config, proposal):
                            stacks.remove(stack)
                proposals |= dict.fromkeys(stacks, proposal)
        if self.roots is None:
            common = None
            if self.template is not None:
                common = proposal_of(proposed_files(backend, None, self.template, self.given))
            proposals = {name: common for name in visible if matches(name, self.patterns)}
        for stack in sorted(proposals):
            yield StackTask(
                stack=stack, options=options, proposal=proposals[stack], confined=not caller.has_key
            )


def proposal_of(files: Files, inputs: ProposedInputs | None = None) -> "Proposal":
    from shadowplan.replay.preview.model import Proposal

    files.parsed()  # A mistake in the files is the caller's, and is no finding of any stack.
    inputs = inputs or ProposedInputs(files.sources, files.sources.repository)
    return Proposal(replace(inputs, sources=files.sources), files.bundle)


def _fits(backend: Backend, stack: str, config: "Config", proposal: "Proposal") -> bool:
    """Return whether the files have the modules that the stack would choose under the proposal."""
    from shadowplan.config.module_choice import wrong_modules
    from shadowplan.replay.records import JournalRecords, stack_files

    with suppress(InputError, RecordError, WrongKeyError):  # Its preview will say so.
        stored = stack_files(JournalRecords(backend.journal), stack)
        if stored and stored.sources:
            merged = merge_variables(stored.sources, proposal.inputs)
            return not wrong_modules(config, merged)
    return True


@contextmanager
def stack_runner(backend: Backend, caller: Caller) -> Iterator["StackRunner"]:
    """Yield what previews single stacks: this machine for a key holder, and else the shadows."""
    if not caller.has_key:
        from shadowplan.replay.findings.store import open_findings
        from shadowplan.service.preview_jobs import ShadowRunner

        with (
            open_findings(backend.access) as findings,
            ShadowRunner(findings, backend.journal.keyring, caller) as shadows,
        ):
            yield shadows
        return
    from shadowplan.replay.preview.context import PreviewContext
    from shadowplan.replay.preview.local_runner import LocalRunner
    from shadowplan.replay.records import JournalRecords

    records = JournalRecords(backend.journal)
    with (
        PreviewContext(records, backend.settings) as context,
        LocalRunner(context, backend.access.settings) as runner,
    ):
        yield runner


def _matching(backend: Backend, caller: Caller, patterns: Sequence[str]) -> list[str]:
    names = known_names(backend.journal)
    return [name for name in names if caller.sees(name) and matches(name, patterns)]


def _without_files(backend: Backend, stack: str, root: ProposedRoot) -> Iterator["Verdict"]:
    """Yield the verdicts of a stack whose proposed files are missing, or do not load."""
    from shadowplan.replay.findings.verdicts import Cause, Finding, Verdict

    addresses = [address for address, _ in backend.journal.sealed_states(stack)]
    if not addresses and not root.errors and _has_outputs(backend, stack):
        addresses = [""]  # The stack as a whole is not covered.
    if root.errors:
        cause = Cause(
            source="", version="", candidate="files", type="the configuration", kind="error"
        )
        findings = tuple(
            Finding(cause=cause, message=error.message, file=error.file, line=error.line)
            for error in root.errors
        )
        yield Verdict(
            outcome="mismatched", stack=stack, address="", findings=findings, counted=False
        )
    reason = _WHY_ABSENT[root.absence or "unreadable"]
    for address in addresses:
        yield Verdict(
            outcome="skipped", stack=stack, address=address, reason=reason, detail=root.detail
        )


def _has_outputs(backend: Backend, stack: str) -> bool:
    from shadowplan.replay.records import JournalRecords, stack_files

    try:
        files = stack_files(JournalRecords(backend.journal), stack)
    except (RecordError, WrongKeyError):
        return True
    return files is not None and bool(exact_json.loads(files.outputs))
