"""The console takes the API's tokens, and shows each only its own stacks."""

import html

from tests.support import parts
from tests.support.console import Console
from tests.support.project import Fleet

FILES = {
    "terraform": {"required_providers": {"random": "3.1.0"}},
    "resource": {"random_password": {"db": {"length": 9, "min_upper": 2}}},
}


def test_a_token_sees_its_own_stacks_and_findings_and_nothing_of_any_other(tmp_path, redis_url):
    fleet = Fleet(tmp_path, redis_url, parts.plugin_dir(random=["3.1.0", "3.4.1"]))
    try:
        fleet.worker()
        fleet.client.apply(FILES, stack="ours").wait()
        theirs = fleet.client.apply(FILES, stack="hush-hush").wait()
        fleet.run("replay", "ours", "hush-hush", "--candidate", "hashicorp/random@3.4.1", code=2)
        console = Console(fleet)
        assert console.get("/").status == 200
        token = fleet.run("tokens", "create", "team", "--stacks", "our*", "--can", "read").stdout
        ours = {"Authorization": f"Bearer {token.strip()}"}

        assert {console.get(path).status for path in ("/", "/metrics", "/stacks")} == {401}
        pages = console.crawl(**ours)
        assert {page.status for page in pages.values()} == {200}
        assert "1 of 1 instance would be replaced" in pages["/"].text
        for path in ("/metrics", "/search?q=random", f"/search?q={theirs.id[4:14]}"):
            pages[path] = console.get(path, **ours)
        everything = html.unescape(" ".join(page.source for page in pages.values()))
        assert "ours/random_password.db" in everything and "hush" not in everything
        for path in (
            *("/stack?name=hush-hush", "/runs?stack=hush-hush", f"/run?id={theirs.id}"),
            *(
                "/instance?id=hush-hush/random_password.db",
                "/job?id=hush-hush/random_password.db@1",
            ),
        ):
            assert console.get(path, **ours).status == 404, path

        fleet.client.destroy(stack="ours").wait()
        fleet.client.delete_stack("ours")
        fleet.run("groups", "delete", fleet.json("groups", "--json")["groups"][0]["name"])
        fleet.client.apply({"resource": {"terraform_data": {"a": {}}}}, stack="ours").wait()
        pages = console.crawl(**ours) | {"search": console.get("/search?q=ours", **ours)}
        assert not any("random_password" in page.source for page in pages.values())
        assert console.get("/job?id=ours/random_password.db@1", **ours).status == 404

        fleet.run("tokens", "revoke", "team")
        assert console.get("/", **ours).status == console.get("/").status == 401
    finally:
        fleet.close()
