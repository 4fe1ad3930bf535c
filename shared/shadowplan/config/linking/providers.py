"""Which configuration each module's name for a provider stands for."""

from collections.abc import Mapping
from dataclasses import replace

from shadowplan.addresses import ModulePath, ProviderRef
from shadowplan.addresses.sources import short_source
from shadowplan.config.blocks.declared import Declarations
from shadowplan.config.linking.uses import uses_in
from shadowplan.config.model import Config, Module, ProviderKey, ProviderName
from shadowplan.errors import InputError
from shadowplan.language.problems import Problems, Span
from shadowplan.providers.mirror import checked_source

_Resolved = tuple[ProviderRef, ProviderKey | None]


class ProviderLinker:
    """Fills in a configuration's `providers` and `requirements`, and each resource's provider."""

    def __init__(
        self, config: Config, declared: Mapping[ModulePath, Declarations], problems: Problems
    ) -> None:
        self._config = config
        self._declared = declared
        self._problems = problems

    def link(self, module: Module) -> None:
        """Its parent must have been linked."""
        path, declared = module.path, self._declared[module.path]
        for name, required in declared.settings.required.items():
            self._require(path, name, required.span, required.constraint)
        self._add_blocks(module)
        if module.call:
            self._check_passed(module)
        for resource in module.resources.values():
            assert resource.provider_name
            named = resource.provider_name
            with self._problems.about(str(resource.address)):
                resource.provider, resource.provider_key = self._named(path, named, None)
            resource.provider_meta = declared.settings.provider_meta.get(named.name)
        for function, span in uses_in(declared).functions.items():
            if function.startswith("provider::") and function.count("::") in (2, 3):
                _, name, *aliased, called = function.split("::")
                self._config.provider_functions |= {called}
                if name not in declared.settings.required and name != "terraform":
                    message = f'To call its functions, add "{name}" to required_providers.'
                    self._problems.add(span, message)
                source = self._require(path, name, span)
                module.function_providers[name, "".join(aliased)] = ProviderRef(source)

    def _require(self, path: ModulePath, name: str, span: Span, constraint: str = "") -> str:
        settings = self._declared[path].settings
        source = settings.source(name)
        try:
            wanted = self._config.requirements.setdefault(checked_source(source), {})
        except InputError:
            if name not in settings.required:
                self._problems.add(span, "This does not start with the name of a provider.")
            return source
        wanted[path] = ", ".join(dict.fromkeys(filter(None, (wanted.get(path), constraint))))
        return source

    def _add_blocks(self, module: Module) -> None:
        path = module.path
        for (name, alias), block in self._declared[path].providers.items():
            source = self._require(path, name, block.span, block.version)
            if self._passed(path, source, alias):
                if block.body.entries():
                    message = "Its caller passes this provider, so it cannot be configured here."
                    self._problems.add(block.span, message)
                continue
            ref = ProviderRef(source, alias, str(path))
            first = self._config.providers.setdefault(ref.block, replace(block, ref=ref))
            if first.span is not block.span:
                self._problems.add(block.span, f"{ref} is configured twice. Give one an alias.")
            calls = (
                self._config.modules[ModulePath(path[: at + 1])].call for at in range(len(path))
            )
            for call in calls if block.body.entries() or block.for_each else ():
                if call and (call.repetition or call.depends_on):
                    self._problems.add(
                        call.span,
                        f"A module with its own provider block, as at {block.span}, cannot have "
                        "count, for_each, enabled or depends_on. Pass it providers instead.",
                    )

    def _check_passed(self, module: Module) -> None:
        assert module.call
        path, settings = module.path, self._declared[module.path].settings
        for theirs, ours in module.call.providers:
            given = self._named(path.parent, ours, path)[0]
            if theirs.name not in settings.required:
                continue
            if short_source(given.source) != (wanted := short_source(settings.source(theirs.name))):
                message = f"The module's {theirs} is {wanted}, and {ours} is {given.source}."
                self._problems.add(ours.span, f"{message} Pass one of the same source.")
        for name, required in settings.required.items():
            for alias in required.aliases:
                if not self._passed(path, required.source, alias):
                    message = f"The module needs the provider {name}.{alias}. Add it to providers."
                    self._problems.add(module.call.span, message)

    def _passed(self, path: ModulePath, source: str, alias: str) -> ProviderName | None:
        call, settings = self._config.modules[path].call, self._declared[path].settings
        for theirs, ours in call.providers if call else ():
            same = short_source(settings.source(theirs.name)) == short_source(source)
            if same and theirs.alias == alias:
                return ours
        return None

    def _named(self, path: ModulePath, named: ProviderName, call: ModulePath | None) -> _Resolved:
        """`call` is the module whose call has the name, unless a resource has it."""
        source = self._require(path, named.name, named.span)
        found = self._resolve(path, source, named.alias)
        if found is None:
            known = [alias for name, alias in self._declared[path].providers if name == named.name]
            hint = self._problems.suggest(named.alias, known) or " Add one."
            self._problems.add(
                named.span, f'No provider block has the alias "{named.alias}".{hint}'
            )
            return ProviderRef(source), None
        ref, key = found
        block = self._config.providers.get(ref.block)
        if bool(block and block.for_each and not key) != bool(named.key):
            needed = f"has for_each. Pick an instance, as in {named}[each.key]"
            self._problems.add(named.span, f"{named} {'takes no key' if named.key else needed}.")
        return ref, ProviderKey(named.key, call) if named.key else key

    def _resolve(self, path: ModulePath, source: str, alias: str) -> _Resolved | None:
        if ours := self._passed(path, source, alias):
            return self._named(path.parent, ours, path)
        ref = ProviderRef(source, alias, str(path))
        if ref.block in self._config.providers or not (path or alias):
            return ref, None
        return None if alias else self._resolve(path.parent, source, "")
