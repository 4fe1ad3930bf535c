"""Finding the configuration that each module's name for a provider stands for."""

from collections.abc import Mapping
from dataclasses import replace

from shadowplan.addresses import ModulePath, ProviderRef, parse_module
from shadowplan.addresses.sources import short_source
from shadowplan.config.blocks.declared import Declarations
from shadowplan.config.linking.uses import uses_in
from shadowplan.config.model import (
    Config,
    Module,
    ProviderFunction,
    ProviderKey,
    ProviderName,
    provider_function,
)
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
        """Link one module, whose parent must have been linked."""
        path = module.path
        declared = self._declared[path]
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
        for written, span in uses_in(declared).functions.items():
            if function := provider_function(written):
                self._link_function(module, function, span)

    def report_used_blocks(self) -> None:
        """Add the wrong references of each provider block that is used. Call this last."""
        used = self._config.used_providers()
        for ref, block in self._config.providers.items():
            if ref in used:
                uses = uses_in(self._declared[parse_module(ref.module).path])
                self._problems.extend(uses.provider_problems[block.name, block.ref.alias])

    def _link_function(self, module: Module, function: ProviderFunction, span: Span) -> None:
        name, alias = function.provider, function.alias
        self._config.provider_functions |= {function.name}
        if name not in self._declared[module.path].settings.required and name != "terraform":
            self._problems.add(span, f'To call its functions, add "{name}" to required_providers.')
        source = self._require(module.path, name, span)
        found = self._resolve(module.path, source, alias)
        module.function_providers[name, alias] = found[0] if found else ProviderRef(source)

    def _require(self, path: ModulePath, name: str, span: Span, constraint: str = "") -> str:
        """Note that a module needs the provider of this name, and return its source."""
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
            if block.body.entries() or block.for_each:
                self._check_calls_above(path, block.span)

    def _check_calls_above(self, path: ModulePath, provider_block: Span) -> None:
        for call in self._config.calls_to(path):
            if call.repetition or call.depends_on:
                self._problems.add(
                    call.span,
                    f"A module with its own provider block, as at {provider_block}, cannot have "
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
        """Return the caller's name for this provider, if the module's call passes it."""
        call = self._config.modules[path].call
        if call is None:
            return None
        settings = self._declared[path].settings
        for theirs, ours in call.providers:
            same_source = short_source(settings.source(theirs.name)) == short_source(source)
            if same_source and theirs.alias == alias:
                return ours
        return None

    def _named(self, path: ModulePath, named: ProviderName, call: ModulePath | None) -> _Resolved:
        """Resolve a name that stands in the call of the module `call`, or with None in a
        resource.
        """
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
        needs_key = bool(block and block.for_each and not key)
        if needs_key and not named.key:
            message = f"{named} has for_each. Pick an instance, as in {named}[each.key]."
            self._problems.add(named.span, message)
        elif named.key and not needs_key:
            self._problems.add(named.span, f"{named} takes no key.")
        return ref, ProviderKey(named.key, call) if named.key else key

    def _resolve(self, path: ModulePath, source: str, alias: str) -> _Resolved | None:
        """Find a provider among those passed to a module, declared in it, or inherited by it."""
        if ours := self._passed(path, source, alias):
            return self._named(path.parent, ours, path)
        ref = ProviderRef(source, alias, str(path))
        if ref.block in self._config.providers or not (path or alias):
            return ref, None
        return None if alias else self._resolve(path.parent, source, "")
