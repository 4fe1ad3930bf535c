import pytest

from shadowplan.addresses import parse_config_resource
from shadowplan.config.gather import gather
from shadowplan.config.remote_outputs import outputs_used

NET = "data.terraform_remote_state.net"


@pytest.mark.parametrize(
    ("repetition", "local", "value", "used"),
    [
        ("", "1", "1", ()),
        ("", "1", f'[{NET}.outputs.a, {NET}.outputs["b"].c, {NET}.backend]', ("a", "b")),
        ("", f"{NET}.outputs", "try(local.net.a, null)", ("a",)),
        ("", NET, "local.net.outputs.a", ("a",)),
        ("", f"{NET}.outputs.unused", "1", ()),
        ("", f"{NET}.outputs", "keys(local.net)", None),
        ("", f"merge({NET}.outputs)", "local.net.a", None),
        ("", '"a"', f"{NET}.outputs[local.net]", None),
        ("", "1", NET, None),
        ("count = 1", "1", f"{NET}[0].outputs.a", ("a",)),
        ("count = 1", "1", f"{NET}[*].outputs.a", None),
        ('for_each = toset(["x"])', NET, 'local.net["x"].outputs.a', ("a",)),
        ('for_each = toset(["x"])', '"x"', f"{NET}[local.net].outputs.a", None),
    ],
)
def test_the_outputs_that_a_reader_uses(tmp_path, repetition, local, value, used):
    (tmp_path / "main.tf").write_text(f"""
        data "terraform_remote_state" "net" {{
          {repetition}
          backend = "shadowplan"
          config  = {{ stack = "net" }}
        }}
        locals {{ net = {local} }}
        output "value" {{ value = {value} }}
    """)
    assert outputs_used(gather(tmp_path).config, parse_config_resource(NET)) == used
