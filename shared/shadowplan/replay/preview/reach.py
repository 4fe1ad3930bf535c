"""What a preview's change can reach in one stack, and which instances need a second look."""

from functools import cached_property

from shadowplan.addresses import ROOT, ConfigResource, parse_address, parse_config_resource
from shadowplan.addresses.sources import short_source
from shadowplan.config.bundle import BundleFiles, within
from shadowplan.config.model import Node
from shadowplan.config.remote_outputs import REMOTE_STATE
from shadowplan.errors import InputError
from shadowplan.planning.evaluation.bodies import config_of, setup_of
from shadowplan.planning.memory import Memory
from shadowplan.planning.model import JobId
from shadowplan.planning.planner import Planner
from shadowplan.planning.world import Setup
from shadowplan.replay.preview import data_sources
from shadowplan.replay.preview.affected import Nodes, node_of
from shadowplan.replay.preview.configs import without_blanks
from shadowplan.replay.preview.impacts import InstancePlan, impact_of
from shadowplan.replay.preview.named_files import NamedFiles
from shadowplan.replay.preview.nearby import Nearby
from shadowplan.replay.preview.side import PreviewedStack, Side
from shadowplan.values.paths import differences

_FILE_FUNCTIONS = ("file", "templatefile", "templatestring")
_MOST_NEARBY = 0.75  # Of the reach. With more, a second plan could cost more than the first saves.


class ChangeReach:
    """The nodes of the candidate's configuration that could come out differently."""

    def __init__(self, stack: PreviewedStack, control: Side, candidate: Side) -> None:
        # By job: the names of its provider's settings that change.
        self.changed_settings: dict[JobId, set[str]] = {}
        self.unseen_files: set[JobId] = set()  # They read a changed file, and cannot be shown it.
        self._named_files = NamedFiles(stack)
        self._stack = stack
        self._control = control
        self._candidate = candidate
        self._graph = graph = candidate.graph
        self.edited = graph.edited_since(control.version.config)
        self._changed_files = graph.files_changed_since(control.version.config)
        self._changed_files |= self._code_read_as_data()
        changed_inputs = self._changed_inputs()
        self.by_inputs: Nodes = graph.downstream(changed_inputs)
        starts = self._on_trial() | self._moved()
        if stack.task.proposal:
            # A file that is out of reach shows no difference, so these are always evaluated.
            starts |= self._file_readers()
        self.nodes: Nodes = self.by_inputs | graph.downstream(starts) if starts else self.by_inputs
        if stack.task.whole or stack.may_have_the_proposal:
            self.nodes = graph.everything
        self._starts = graph.everything & (changed_inputs | starts)

    def keep_nearby(self) -> Nearby | None:
        """Shrink the reach to what is nearby, and return that. Return None if it would not pay."""
        stack, config = self._stack, self._graph.config
        if stack.task.proposal is None or stack.task.whole or stack.on_trial:
            return None
        if self._candidate.moved_from or self._control.moved_from or config.imports:
            return None
        if stack.may_have_the_proposal:
            return None
        nearby = stack.context.attribute_graph(config).nearby(self._starts)
        if not nearby.borders or len(nearby.nodes) > _MOST_NEARBY * len(self.nodes):
            return None
        self.nodes, self.by_inputs = nearby.nodes, self.by_inputs & nearby.nodes
        return nearby

    def has(self, block: ConfigResource) -> bool:
        """Return whether the block is reached. One that is gone always is."""
        return node_of(block) in self.nodes or block not in self._graph.config.resources

    def needs_second_look(self, job: JobId, plan: InstancePlan, setup: Setup) -> bool:
        """Return whether a job must go to its provider, on both sides, whatever its config."""
        stack, subject = self._stack, plan.subject
        if not stack.filters.has(f"{stack.name}/{job.address}"):
            return False
        is_on_trial = subject.source in stack.on_trial
        if plan.job.config is None or plan.job.stored is None:
            return is_on_trial
        if (subject.mode, subject.type) == ("data", data_sources.ARCHIVE):
            return True  # Other blocks may read the archive, which no checkout holds.
        if node_of(parse_config_resource(job.address)) not in self.by_inputs:
            return is_on_trial
        if settings := self._settings_that_change(job, setup):
            self.changed_settings[job] = settings
        return (
            is_on_trial
            or bool(settings)
            or self._may_see_other_files(plan)
            or self._has_other_rules(job, plan)
            or self._is_given_a_changed_file(job)
        )

    def _changed_inputs(self) -> set[Node]:
        """Return the nodes whose own text, variables, files or upstream stacks may differ."""
        stack, graph = self._stack, self._graph
        starts = set(self.edited)
        starts |= self._changed_variables()
        starts.update((ROOT, ("var", name)) for name in stack.unit_inputs.unknown)
        if self._changed_files:
            starts |= self._file_readers()
            for address in stack.states:
                if self._named_files.reads_any(address, self._changed_files):
                    starts.add(node_of(parse_config_resource(address)))
        files_differ = bool(self._changed_files) or self._repository_differs
        states_differ = stack.control.sources.states != stack.candidate.sources.states
        for block, resource in graph.config.resources.items():
            source = short_source(resource.provider.source)
            if block.type == REMOTE_STATE:
                is_start = states_differ or bool(stack.task.upstream)
            else:
                may_run = data_sources.may_run_a_program(source, block.mode, block.type)
                reads_files = data_sources.reads_files(source, block.mode)
                is_start = files_differ and (may_run or reads_files)
            if is_start:
                starts.add(node_of(block))
        return starts

    def _code_read_as_data(self) -> set[str]:
        """Return the changed files of blocks that a data source reads, as an archive may."""
        old, new = self._control.version, self._candidate.version
        changed = self._graph.code_changed_since(old.config)
        if not changed:
            return set()
        files = BundleFiles(new.config.bundle, new.sources.cwd, new.sources.home)
        found: set[str] = set()
        for path in data_sources.paths_last_read(self._stack.states):
            place = files.place(path)
            found.update(changed & {place}, within(place, changed, new.sources.cwd))
        return found

    def _file_readers(self) -> set[Node]:
        return self._graph.callers(lambda function: function.startswith(_FILE_FUNCTIONS))

    def _changed_variables(self) -> set[Node]:
        control, candidate = self._control, self._candidate
        given = [
            [(value.name, value.text, value.json) for value in side.version.sources.variables]
            for side in (control, candidate)
        ]
        if given[0] == given[1]:
            return set()
        try:
            old, new = control.basis.variables, candidate.basis.variables
        except InputError:
            return set(self._graph.everything)
        return {(ROOT, ("var", name)) for name in new if old.get(name) != new[name]}

    def _on_trial(self) -> set[Node]:
        on_trial, starts = self._stack.on_trial, set[Node]()
        if not on_trial:
            return starts
        for block, resource in self._graph.config.resources.items():
            if short_source(resource.provider.source) in on_trial:
                starts.add(node_of(block))
        return starts | self._graph.callers(lambda function: function.startswith("provider::"))

    def _moved(self) -> set[Node]:
        ends = [*self._candidate.moved_from, *self._candidate.moved_from.values()]
        return {node_of(parse_config_resource(address)) for address in ends}

    @cached_property
    def _repository_differs(self) -> bool:
        """Whether something changed that is in neither bundle, and that a program could read."""
        old, new = self._stack.control.sources, self._stack.candidate.sources
        return bool(old.other_files and new.other_files and old.other_files != new.other_files)

    def _may_see_other_files(self, plan: InstancePlan) -> bool:
        subject, config = plan.subject, plan.job.config
        assert config
        value = plan.schema.codec.decode(config.value)
        if data_sources.reads_files(subject.source, subject.mode) and self._changed_files:
            bundle = self._candidate.version.config.bundle
            if subject.mode == "managed" or data_sources.is_plain_look_up(subject, value, bundle):
                return True
        if not data_sources.may_run_a_program(subject.source, subject.mode, subject.type):
            return False
        return self._repository_differs or data_sources.can_affect_a_program(
            self._changed_files, value
        )

    def _is_given_a_changed_file(self, job: JobId) -> bool:
        """Return whether its provider is given a changed file or archive, and can be shown that."""
        stored_at = self._candidate.moved_from.get(job.address, job.address)
        if not self._named_files.names_any(stored_at):
            return False
        if not self._named_files.reads_any(
            stored_at, self._changed_files | self._changed_archives()
        ):
            return False
        if self._named_files.leads_out(stored_at):
            self.unseen_files.add(job)
        return job not in self.unseen_files

    def _changed_archives(self) -> set[str]:
        """Return the places of the archives that the candidate has built differently so far."""
        places = set()
        for job in self._archives:
            plan = self._candidate.outcome.instances.get(job)
            impact = impact_of(plan)
            if impact.kind == "differs" and "output_sha" in impact.names:
                places.add(self._named_files.place_of(impact.before["output_path"]))
        return places

    @cached_property
    def _archives(self) -> list[JobId]:
        addresses = [address for address in self._stack.states if data_sources.ARCHIVE in address]
        return [JobId("diff", "", address) for address in addresses]

    def _has_other_rules(self, job: JobId, plan: InstancePlan) -> bool:
        """Return whether it ignores other changes than it did, or has other sensitive values."""
        address = parse_address(self._candidate.moved_from.get(job.address, job.address))
        before = self._control.version.config.resources.get(address.config)
        if before is None or plan.job.config is None:
            return False
        old, new = before.lifecycle, plan.job.lifecycle
        if (old.ignore_changes, old.ignore_all) != (new.ignore_changes, new.ignore_all):
            return True
        marks = set(plan.job.config.sensitive)
        applied = plan.applied.config if plan.applied else None
        if not plan.is_unchanged or applied is None or marks == set(applied.sensitive):
            return False
        try:  # What a tool's plan called sensitive is not quite what a config marks.
            return marks != set(config_of(self._as_stored.stored, before, address).config.sensitive)
        except InputError:
            return True

    def _settings_that_change(self, job: JobId, setup: Setup) -> set[str]:
        stored_at = self._candidate.moved_from.get(job.address, job.address)
        ref = self._stack.states[stored_at].provider
        if ref is None or (ref.identity == setup.ref.identity and not self._reaches_a_provider):
            return set()
        if short_source(ref.source) != short_source(setup.ref.source):
            return set()
        new = without_blanks(setup.config.value) or {}
        try:
            old = without_blanks(setup_of(self._as_stored.stored, ref).config.value) or {}
        except InputError:
            return set(new)
        return {str(path[0]) for path in differences(old, new) if path}

    @cached_property
    def _reaches_a_provider(self) -> bool:
        is_everything = self.by_inputs == self._graph.everything
        return is_everything or any(name[0] == "provider" for _, name in self.by_inputs)

    @cached_property
    def _as_stored(self) -> Planner:
        """The control's planner before any job, to evaluate single blocks from state."""
        return Planner(self._control.basis, Memory(self._stack.states))
