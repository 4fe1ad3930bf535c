"""From sources to a stack, with every check that needs no provider's schema."""

import os
from collections.abc import Mapping
from typing import Any

from shadowplan.addresses import NAME, Mode, ProviderRef
from shadowplan.stack import limits
from shadowplan.stack.documents import COMMENT, EMPTY, load_document
from shadowplan.stack.evaluate import TOO_MANY, Evaluator
from shadowplan.stack.expressions import compile_body, compile_value
from shadowplan.stack.graph import link
from shadowplan.stack.model import OutputBlock, ProviderBlock, Stack
from shadowplan.stack.moves import read_moves
from shadowplan.stack.problems import Problems, unsupported
from shadowplan.stack.requirements import Requirements
from shadowplan.stack.resources import CONDITIONS, read_depends_on, read_resource
from shadowplan.stack.sections import INVALID_NAME, Section, duplicate, read_sections
from shadowplan.stack.sources import Sources, read_files
from shadowplan.stack.variables import read_variables

_MODES: dict[str, Mode] = {"resource": "managed", "data": "data"}
_PROVIDER_META = ("alias", "version", "for_each", "count", "depends_on")
_OUTPUT = ("value", "description", "sensitive", "depends_on", "deprecated", "ephemeral")
# Types by these names would be read as something else in a reference.
_RESERVED = ("local", "var", "data", "module")


def parse_stack(sources: Sources) -> Stack:
    problems = Problems()
    sections = _sections(sources.files, problems)
    requirements = Requirements(sections["terraform"], problems)
    stack = Stack(requirements=requirements.constraints)
    stack.variables = read_variables(
        sections["variable"], sources.variables, problems, stack.warnings
    )
    for section in sections["provider"]:
        _add_provider(stack, section, requirements, problems)
    for section in sections["locals"]:
        _add_locals(stack, section, problems)
    for kind, mode in _MODES.items():
        for section in sections[kind]:
            _add_resource(stack, mode, section, requirements, problems)
    for section in sections["output"]:
        _add_output(stack, section, problems)
    if sections["moved"]:
        stack.moves = read_moves(sections["moved"], stack.resources, problems)
    link(stack, problems)
    problems.raise_any()
    _check_static_keys(stack, problems)
    problems.raise_any()
    return stack


def read_requirements(path: str | os.PathLike[str] | Mapping[str, Any]) -> dict[str, str]:
    """The version constraint, possibly empty, of each provider that the stack names or implies."""
    problems = Problems()
    sections = _sections(read_files(path, problems), problems)
    requirements = Requirements(sections["terraform"], problems)
    for section in sections["provider"]:
        requirements.constrain(requirements.source(section.labels[0], section.where), section)
    for section in sections["resource"] + sections["data"]:
        requirements.provider_of(section)
    problems.raise_any()
    return requirements.constraints


def _sections(files: dict[str, str], problems: Problems) -> dict[str, list[Section]]:
    before = len(problems)
    documents = [load_document(name, content, problems) for name, content in files.items()]
    if len(problems) > before and any(document.tree is None for document in documents):
        # With a file unread, whatever it declares would be reported as missing.
        raise problems.error()
    if documents and all(document.tree is None for document in documents):
        # A file cut to nothing by accident must not plan to destroy everything.
        problems.add(documents[0].name, EMPTY)
    return read_sections(documents, problems)


def _add_provider(
    stack: Stack, section: Section, requirements: Requirements, problems: Problems
) -> None:
    where = section.where
    alias = section.word("alias", problems)
    if alias and not NAME.fullmatch(alias):
        problems.add(where.at("alias"), INVALID_NAME)
    for name in ("for_each", "count", "depends_on"):
        if name in section.body:
            problems.add(where.at(name), unsupported(f"Provider blocks with {name}"))
    ref = ProviderRef(requirements.source(section.labels[0], where), alias)
    requirements.constrain(ref.source, section)
    block = ProviderBlock(ref, compile_body(section.body, where, problems, without=_PROVIDER_META))
    first = stack.providers.setdefault(ref.identity, block)
    if first is not block:
        problems.add(where, f"{duplicate(first.body.where)} A second one needs its own alias.")


def _add_locals(stack: Stack, section: Section, problems: Problems) -> None:
    for name, tree in section.body.items():
        where = section.where.at(name).named(f"local.{name}")
        if name in stack.locals:
            problems.add(where, duplicate(stack.locals[name].where))
        elif NAME.fullmatch(name):
            stack.locals[name] = compile_value(tree, where, problems)
        elif name != COMMENT:
            problems.add(where, INVALID_NAME)


def _add_resource(
    stack: Stack, mode: Mode, section: Section, requirements: Requirements, problems: Problems
) -> None:
    if mode == "managed" and section.labels[0] in _RESERVED:
        problems.add(section.where, "This is not a resource type. One looks like local_file.")
        return
    resource = read_resource(mode, section, requirements.provider_of(section), problems)
    first = stack.resources.setdefault(section.where.label, resource)
    if first is not resource:
        problems.add(section.where, duplicate(first.body.where))


def _add_output(stack: Stack, section: Section, problems: Problems) -> None:
    name, where = section.labels[0], section.where
    ephemeral = {"ephemeral": "Ephemeral outputs"} if section.flag("ephemeral", problems) else {}
    section.allow(_OUTPUT, problems, CONDITIONS | ephemeral)
    if "value" not in section.body:
        problems.add(where, 'An output needs a "value".')
    if name in stack.outputs:
        problems.add(where, duplicate(stack.outputs[name].value.where))
    stack.outputs[name] = OutputBlock(
        value=compile_value(section.body.get("value"), where.at("value"), problems),
        sensitive=section.flag("sensitive", problems),
        depends_on=read_depends_on(section, problems),
    )


def _check_static_keys(stack: Stack, problems: Problems) -> None:
    if len(stack.resources) > limits.INSTANCES:
        problems.add("", TOO_MANY)
    repeated = [one for one in stack.resources.values() if one.repeat and one.static_keys]
    if repeated:
        evaluator = Evaluator(stack, lambda _: None)
        for resource in repeated:
            evaluator.expand(resource, problems)
