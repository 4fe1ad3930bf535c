import re
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from shadowplan.language.functions.declare import (
    INT,
    STRING_LIST,
    TEXT,
    FunctionError,
    Param,
    function,
    strings,
)
from shadowplan.language.functions.host import Host
from shadowplan.values.language_value import Val
from shadowplan.values.types import BOOL, NUMBER, TypeMismatch

_Network = IPv4Network | IPv6Network

# OpenTofu reads 010 as ten.
_LEADING_ZEROS = re.compile(r"(?<![0-9a-fA-F])0+(?=[0-9a-fA-F])")
_PREFIX = re.compile(r"([0-9a-fA-F:.]+)/([0-9]{1,3})")


def _position(val: Val) -> int:
    if type(val.raw) is not int:
        raise TypeMismatch("a whole number is required")
    return val.raw


_POSITION = Param(NUMBER, _position)


def _network(written: str, argument: int = 0) -> _Network:
    found = _PREFIX.fullmatch(_LEADING_ZEROS.sub("", written))
    try:
        address = ip_address(found[1] if found else "")
        kind = IPv4Network if address.version == 4 else IPv6Network
        return kind((int(address), int(found[2] if found else "")), strict=False)
    except ValueError:
        raise FunctionError(
            "{it} is not an address prefix such as 10.0.0.0/16.", argument
        ) from None


def _subnet(network: _Network, start: int, length: int) -> str:
    return f"{network.network_address + start}/{length}"


def _size(network: _Network, more_bits: int, argument: int) -> int:
    spare = network.max_prefixlen - network.prefixlen
    if not 0 <= more_bits <= spare:
        raise FunctionError("The address has no room to extend the prefix by {it} bits.", argument)
    return 1 << (spare - more_bits)


@function("cidrhost", TEXT, _POSITION)
def cidrhost(prefix: str, position: int) -> str:
    network = _network(prefix)
    if not -network.num_addresses <= position < network.num_addresses:
        raise FunctionError("The prefix has no room for a host numbered {it}.", 1)
    return str(network[position])


@function("cidrnetmask", TEXT)
def cidrnetmask(prefix: str) -> str:
    network = _network(prefix)
    if network.version == 6:
        raise FunctionError("An IPv6 prefix has no netmask.", 0)
    return str(network.netmask)


@function("cidrsubnet", TEXT, INT, _POSITION)
def cidrsubnet(prefix: str, more_bits: int, position: int) -> str:
    network = _network(prefix)
    size = _size(network, more_bits, 1)
    if not 0 <= position < 1 << more_bits:
        raise FunctionError("The new bits have no room for a subnet numbered {it}.", 2)
    return _subnet(network, position * size, network.prefixlen + more_bits)


@function("cidrsubnets", TEXT, rest=INT, returns=STRING_LIST, hosted=True)
def cidrsubnets(host: Host, prefix: str, *extensions: int) -> Val:
    host.spend(4 * len(extensions))
    network = _network(prefix)
    subnets, free = [], 0
    for argument, more_bits in enumerate(extensions, 1):
        if not 1 <= more_bits <= 32:
            raise FunctionError("A prefix can be extended by 1 to 32 bits.", argument)
        size = _size(network, more_bits, argument)
        start = free + -free % size
        free = start + size
        # OpenTofu finds no room at all in a prefix that starts at the lowest address.
        if free > network.num_addresses or not int(network.network_address):
            raise FunctionError("The prefix has no room left for this subnet.", argument)
        subnets.append(_subnet(network, start, network.prefixlen + more_bits))
    return strings(subnets)


@function("cidrcontains", TEXT, TEXT, returns=BOOL, nullable=True)
def cidrcontains(prefix: str, inner: str) -> bool:
    network = _network(prefix)
    if "/" not in inner:  # A single address is a prefix of full length.
        inner += "/128" if ":" in inner else "/32"
    contained = _network(inner, 1)
    ends: list[IPv4Address | IPv6Address] = [contained[0], contained[-1]]
    if contained.version != network.version:
        raise FunctionError("Both must be IPv4, or both IPv6.", 1)
    return all(end in network for end in ends)
