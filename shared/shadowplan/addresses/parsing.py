"""The one reader of addresses as people, state files and the journal write them."""

import json
import re
from functools import lru_cache

from shadowplan.addresses.endpoints import Endpoint
from shadowplan.addresses.modules import ROOT_INSTANCE, Key, ModuleInstance
from shadowplan.addresses.resources import MODES, Address, ConfigResource
from shadowplan.errors import InputError
from shadowplan.values.wire_value import text

_NAME = r"[^\W\d][\w\-\u0300-\u036f]*"
NAME = re.compile(_NAME)
_KEY = r'(?:\[([0-9]{1,18}|"(?:[^"\\]|\\.)*")\])?'
_CALL = re.compile(rf"module\.({_NAME}){_KEY}(?:\.(?!\Z)|\Z)")
_RESOURCE = re.compile(rf"(?:(data|ephemeral)\.)?(?!module\.)({_NAME})\.({_NAME}){_KEY}")
_ADVICE = (
    "Write it like random_pet.name, module.web.random_pet.name[0] or 'random_pet.web[\"a\"]', "
    "with quotes that your shell keeps."
)


@lru_cache(maxsize=16384)
def parse_address(written: str) -> Address:
    endpoint = parse_endpoint(written)
    if endpoint.address is None:
        raise InputError(f"{written!r} is a module, and an instance is required. {_ADVICE}")
    return endpoint.address


@lru_cache(maxsize=16384)
def parse_config_resource(written: str) -> ConfigResource:
    """Read the address of a block. Keys are dropped, since older state files have some."""
    return parse_address(written).config


def parse_module(written: str) -> ModuleInstance:
    endpoint = parse_endpoint(written) if written else Endpoint()
    if endpoint.resource:
        raise InputError(f"{written!r} is not a module. Write it like module.web or module.web[0].")
    return endpoint.module


def parse_endpoint(written: str) -> Endpoint:
    module, position = ROOT_INSTANCE, 0
    try:
        while call := _CALL.match(written, position):
            module, position = module.child(call[1], _key(call[2])), call.end()
        if module and position == len(written):
            return Endpoint(module)
        if found := _RESOURCE.fullmatch(written, position):
            return Endpoint(
                module, Address(MODES[found[1] or "resource"], found[2], found[3], _key(found[4]))
            )
    except ValueError:
        pass
    raise InputError(f"{written!r} is not an address. {_ADVICE}")


def _key(written: str | None) -> Key:
    if written is None:
        return None
    return text(json.loads(written)) if written[0] == '"' else int(written)
