"""Short ways to write stacks of the lab provider."""

from tests.oracle import lab

LAST = {"lifecycle": {"create_before_destroy": True}}


def things(sections=None, **bodies):
    """`things(a={}, b={"note": ref("a")})`. Each object's label ends with its name and key."""
    resources = {}
    for name, body in bodies.items():
        key = "${count.index}" if "count" in body else "${each.key}" if "for_each" in body else ""
        resources[name] = {"label": f"HERE/{name}{key}"} | body
    required = {"terraform": {"required_providers": lab.REQUIRED}}
    return required | ({"resource": {"lab_thing": resources}} if bodies else {}) | (sections or {})


def ref(name, attribute="id"):
    return f"${{lab_thing.{name}.{attribute}}}"


def step(config, *troubles, mended=(), **more):
    files = {f"HERE/{one}": "" for one in troubles} | {f"HERE/{one}": None for one in mended}
    return {"config": config, "files": files, **more}
