"""Loading a bundle as a configuration, with every check that needs no provider and no variable."""

from dataclasses import replace

from shadowplan.addresses import ROOT, ModulePath
from shadowplan.config.blocks.declared import Declarations, read_folder
from shadowplan.config.bundle import LOCK_FILE, Bundle
from shadowplan.config.linking.graph import DependencyGraph
from shadowplan.config.linking.providers import ProviderLinker
from shadowplan.config.linking.refactoring import link_refactoring
from shadowplan.config.linking.uses import uses_in
from shadowplan.config.lock_file import read_locks
from shadowplan.config.model import Config, Module, ModuleCall
from shadowplan.language.problems import Problems
from shadowplan.values.language_value import secrets, sensitive

NOT_INSTALLED = "This module is not installed. Run `shadowplan init`."
# To Terraform this only silences warnings. To OpenTofu it is a variable like any other.
_TERRAFORM_ONLY = "ignore_nested_deprecations"


def load_config(bundle: Bundle, shown: str = "") -> Config:
    """Read and link a bundle's modules, or raise `ConfigError` with all their mistakes.

    `shown` goes before each file's name in messages.
    """
    problems, declared = Problems(), dict[ModulePath, Declarations]()
    for key, placed in bundle.modules.items():
        path = ModulePath(key.split(".")) if key else ROOT
        declared[path] = read_folder(bundle.files, placed.files, shown)
    hidden = frozenset().union(*map(sensitive_defaults, set(declared.values())))
    for own in dict.fromkeys(declared.values()):
        problems.extend(own.problems)
        problems.extend(uses_in(own).problems if own.readable else ())
    if not all(own.readable for own in declared.values()):
        raise problems.error(hidden)
    modules: dict[ModulePath, Module] = {}
    _add_module(modules, ROOT, None, bundle, declared, problems)
    root = declared[ROOT]
    config = Config(modules[ROOT], modules, {}, {}, {}, bundle, secrets=hidden)
    for module in modules.values():
        config.resources |= {resource.address: resource for resource in module.resources.values()}
    config.imports, config.backend = tuple(root.imports), root.settings.backend
    config.backend_block = root.settings.backend_block
    config.encryption_blocks = tuple(root.settings.encryption_blocks)
    if LOCK_FILE in bundle.files:
        config.locks = read_locks(bundle.files[LOCK_FILE], shown, problems)
    linker = ProviderLinker(config, declared, problems)
    for module in modules.values():
        linker.link(module)
    linker.report_used_blocks()
    link_refactoring(config, declared, problems)
    if all(modules[path].children.keys() == declared[path].calls.keys() for path in modules):
        DependencyGraph(config, declared, problems).link()
    for output in root.outputs.values():
        if output.ephemeral:
            problems.add(output.span, "The root module's outputs are stored, so none is ephemeral.")
    problems.raise_any(hidden)
    config.warnings = tuple(problems.warnings)
    return config


def sensitive_defaults(declared: Declarations) -> set[str]:
    """Return the texts in the defaults of a module's sensitive variables."""
    texts: set[str] = set()
    for variable in declared.variables.values():
        if variable.sensitive and variable.default:
            texts |= secrets(sensitive(variable.default).marks)
    return texts


def _add_module(
    modules: dict[ModulePath, Module],
    path: ModulePath,
    call: ModuleCall | None,
    bundle: Bundle,
    declared: dict[ModulePath, Declarations],
    problems: Problems,
) -> Module:
    """Add the module of one call to `modules`, and then those that it calls."""
    own, placed = declared[path], bundle.modules[".".join(path)]
    if call and _TERRAFORM_ONLY in call.arguments and _TERRAFORM_ONLY not in own.variables:
        call = replace(call, arguments=dict(call.arguments))
        del call.arguments[_TERRAFORM_ONLY]
    module = modules[path] = Module(
        path,
        placed.folder,
        call and replace(call, source=placed.source, version=placed.version),
        own.variables,
        {name: local.expr for name, local in own.locals.items()},
        {name: replace(output) for name, output in own.outputs.items()},
        checks=own.checks,
        uses=uses_in(own).of,
        invalid_references=uses_in(own).invalid_references,
        actions=own.actions,
        callers=uses_in(own).callers,
        required_versions=tuple(own.settings.required_versions),
    )
    for local, resource in own.resources.items():
        triggers = []
        for trigger in resource.triggers:
            triggers.append(trigger._replace(resource=trigger.resource._replace(module=path)))
        address = resource.address._replace(module=path)
        module.resources[local] = replace(resource, address=address, triggers=tuple(triggers))
    if call:
        with problems.about(str(path)):
            _check_arguments(call, own, problems)
    for name, inner in own.calls.items():
        if path.child(name) in declared:
            child = _add_module(modules, path.child(name), inner, bundle, declared, problems)
            module.children[name] = child
        elif inner.written_source:
            problems.add(inner.span, NOT_INSTALLED, code="not-installed")
    return module


def _check_arguments(call: ModuleCall, called: Declarations, problems: Problems) -> None:
    for name, argument in call.arguments.items():
        if name not in called.variables:
            hint = problems.suggest(name, called.variables) or " Remove it."
            problems.add(argument.span, f'The module has no variable "{name}".{hint}')
        elif reason := called.variables[name].deprecated:
            problems.warn(argument.span, f"The variable {name} is deprecated: {reason}")
    for name, variable in called.variables.items():
        if variable.default is None and name not in call.arguments:
            problems.add(call.span, f'The argument "{name}" is required. Give it a value.')
