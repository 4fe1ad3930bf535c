"""Provider source addresses, such as `hashicorp/random`."""

TERRAFORM_HOST = "registry.terraform.io"
OPENTOFU_HOST = "registry.opentofu.org"
DEFAULT_HOSTS = (TERRAFORM_HOST, OPENTOFU_HOST)
BUILTIN = "terraform.io/builtin/terraform"


def short_source(source: str) -> str:
    """Return the one spelling of a source, such as `hashicorp/random`.

    It has a host only if the host is a private one.
    """
    parts = source.lower().split("/")
    if len(parts) == 3 and parts[0] in DEFAULT_HOSTS:
        del parts[0]
    return "/".join(["hashicorp", *parts] if len(parts) == 1 else parts)
