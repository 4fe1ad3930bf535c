"""What goes into the bundle of a stack in a git repository, and what stays out."""

import json

import pytest

from shadowplan import InputError
from shadowplan.config.bundle import BundleFiles
from shadowplan.config.gather import gather, packer, read_given
from shadowplan.config.inputs import Sources
from shadowplan.config.reach import Reach
from shadowplan.journal.bundles import Configs, get_bundle, put_bundle
from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import BLOBS
from shadowplan.records.keyring import new_key
from tests.support.git import clone, commit

TRACKED = {
    "shared/a.yaml": "a",
    "shared/b.yaml": "b",
    "other/c.yaml": "c",
    "live/notes.md": "",
    "live/data/d.txt": "d",
}
UNTRACKED = {"shared/own.env": "secret", "build/fn.zip": "zip"}
UNTRACKED |= {"live/.terraform/fn.zip": "", "live/.terraform/terraform.tfstate": ""}
SHARED = {"../shared/a.yaml", "../shared/b.yaml"}
ROOT = {"notes.md", "data/d.txt"}
LATER = 'resource "terraform_data" "x" {}\n'


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def packed(bundle):
    return {place for place in bundle.files if not place.endswith((".tf", ".tf.json"))}


def reading(expression):
    return f'{LATER}output "o" {{ value = {expression} }}\n'


def read(gathered, path):
    return BundleFiles(gathered.bundle, gathered.sources.cwd, "/").read_file(path)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    commit(folder, TRACKED)
    write(folder, UNTRACKED)
    return folder


CHILD = """
variable "name" { default = "" }
output "path" { value = "../shared/${var.name}" }
"""
READS = {
    "nothing": (reading("1"), set()),
    "one file of the root": (reading('file("${path.module}/data/d.txt")'), {"data/d.txt"}),
    "one file beside it": (reading('file("../shared/a.yaml")'), {"../shared/a.yaml"}),
    "an untracked file by its name": (reading('file("../build/fn.zip")'), {"../build/fn.zip"}),
    "a listed folder": (reading('fileset("..", "shared/*.yaml")'), SHARED),
    "a pattern that fits an untracked file": (reading('fileset("../shared", "*")'), SHARED),
    "the workspace": (reading('file("../shared/${terraform.workspace}.yaml")'), SHARED),
    "a resource's value": (reading('file("../shared/${terraform_data.x.id}")'), SHARED),
    "format": (reading('file(format("%s/%s", "../shared", terraform_data.x.id))'), SHARED),
    "join": (reading('file(join("/", ["..", "shared", terraform_data.x.id]))'), SHARED),
    "either of two": (
        reading('file(terraform_data.x.id == "" ? "../other/c.yaml" : "../shared/a.yaml")'),
        {"../other/c.yaml", "../shared/a.yaml"},
    ),
    "a variable, which may change": (
        'variable "v" { default = "a" }\n' + reading('file("../shared/${var.v}.yaml")'),
        SHARED,
    ),
    "nothing known": (reading("file(terraform_data.x.id)"), ROOT),
    "an iterator": (
        reading('[for path in ["a", "b"] : file("../shared/${path}.yaml")]'),
        SHARED,
    ),
    "an iterator of unknown length": (
        'locals { all = [for id in terraform_data.x.output : { at = "../shared/${id}" }] }\n'
        + reading("[for item in local.all : file(item.at)]"),
        SHARED,
    ),
    "a module's output": (
        'module "m" {\nsource = "../m"\nname = terraform_data.x.id\n}\n'
        + reading("file(module.m.path)"),
        SHARED,
    ),
    "an import": (
        LATER + 'import {\nto = terraform_data.x\nid = file("../other/c.yaml")\n}',
        {"../other/c.yaml"},
    ),
    "a template that is rendered later": (
        reading('templatefile("../m/t.tftpl", terraform_data.x.output)'),
        {"../m/t.tftpl", "../other/c.yaml"},
    ),
    "a provider's folder": (
        'data "archive_file" "z" { source_dir = "../shared" }',
        {*SHARED, "../shared/own.env"},
    ),
    "a program's script and neighbours": (
        'data "external" "e" { program = ["sh", "-c", "sh ../shared/a.yaml"] }',
        SHARED | ROOT,
    ),
    "a folder in a program's input": (
        LATER
        + 'data "external" "e" {\nquery = { q = jsonencode([terraform_data.x.id, "../build"]) }\n}',
        {"../build/fn.zip", *ROOT},
    ),
    "a build in .terraform": (reading('file(".terraform/fn.zip")'), {".terraform/fn.zip"}),
    "the backend's settings": (reading('file(".terraform/terraform.tfstate")'), set()),
    "a remote path": ('resource "aws_iam_role" "r" { path = "/" }', set()),
}


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("named_by_root", [False, True])
def test_a_bundle_holds_what_the_stack_can_read_and_no_more(repository, name, named_by_root):
    text, expected = READS[name]
    template = '${file("../other/c.yaml")}'
    write(repository, {"live/main.tf": text, "m/main.tf": CHILD, "m/t.tftpl": template})
    gathered = gather(repository / "live", reach=Reach(named_by_root=named_by_root))
    assert packed(gathered.bundle) == expected


def test_json_syntax_gives_providers_their_files_on_shared_workers(tmp_path):
    block = {"dynamic": {"part": {"for_each": ["a"], "content": {"x": "${file(part.value)}"}}}}
    stack = {"data": {"archive_file": {"z": {"source_dir": "../src", "nested": block}}}}
    commit(tmp_path, {"live/main.tf.json": json.dumps(stack), "src/a.py": "", "live/a": ""})
    gathered = gather(tmp_path / "live", reach=Reach(shared_workers=True))
    assert packed(gathered.bundle) == {"../src/a.py", "a"}


def test_what_is_private_stays_out_of_a_folder_that_is_packed_whole(tmp_path):
    (tmp_path / "outside").write_text("x")
    top = tmp_path / "repository"
    commit(top, {"main.tf": reading('fileset(".", "*.txt")'), "a.txt": "", "prod.tfvars": ""})
    private = {
        "own.tfvars": "",
        "terraform.tfstate": "{}",
        "shadowplan.toml": "",
        ".env": f"SHADOWPLAN_KEY={new_key()}",
        "journal.backup": "shadowplan backup 2\n...",
        "renamed": "shadowplan export 1\n...",
    }
    write(top, private)
    (top / "link").symlink_to(tmp_path / "outside")
    bundle = gather(top).bundle
    assert packed(bundle) == {"a.txt", "prod.tfvars"}
    assert set(bundle.left_out) == {*private, "link", ".git"}


def test_a_given_file_with_an_ephemeral_value_is_not_packed_whatever_its_name(tmp_path):
    main = 'variable "token" { ephemeral = true }\n' + reading('fileset(".", "*.txt")')
    write(tmp_path, {"main.tf": main, "a.txt": "", "secrets.json": '{"token": "hunter"}'})
    given = read_given(var_files=[tmp_path / "secrets.json"])
    assert packed(gather(tmp_path, given).bundle) == {"a.txt"}


def test_one_stacks_values_in_a_tracked_variable_file_are_not_packed_on_a_guess(tmp_path):
    main = 'variable "v" { default = "a.txt" }\n' + reading("file(var.v)")
    commit(tmp_path, {"main.tf": main, "a.txt": "", "tenant.tfvars": "# none"})
    write(tmp_path, {"tenant.tfvars": 'password = "own"'})
    assert packed(gather(tmp_path).bundle) == {"a.txt"}


@pytest.mark.parametrize(
    ("expression", "path"),
    [
        ('file("../../elsewhere/x")', "../../elsewhere/x"),
        ('file("../../elsewhere/${terraform_data.x.id}")', "../../elsewhere/x"),
        ("file(terraform_data.x.id)", "../../elsewhere/x"),
        ('file("link")', "link"),
        ('file("../shared/${terraform_data.x.id}")', "../shared/own.env"),
    ],
)
def test_the_error_names_allow_paths_and_that_cures_it(tmp_path, expression, path):
    top = tmp_path / "repository"
    commit(top, {"live/main.tf": reading(expression), "shared/a": ""})
    write(tmp_path, {"elsewhere/x": "x", "repository/shared/own.env": "x"})
    (top / "live/link").symlink_to(tmp_path / "elsewhere/x")
    with pytest.raises(PermissionError, match="allow_paths"):
        read(gather(top / "live"), path)
    reach = Reach(allowed=[tmp_path / "elsewhere", top / "shared"])
    assert read(gather(top / "live", reach=reach), path) == b"x"


def test_a_stack_does_not_get_other_stacks_files_from_an_allowed_folder(tmp_path):
    main = 'variable "tenant" {}\n' + reading('file("../keys/${var.tenant}")')
    write(tmp_path, {"live/main.tf": main, "keys/a": "a", "keys/b": "b"})
    given, reach = read_given({"tenant": "a"}), Reach(allowed=[tmp_path / "keys"])
    assert packed(gather(tmp_path / "live", given, reach=reach).bundle) == {"../keys/a"}


def test_files_for_other_stacks_hold_what_those_stacks_variables_name(tmp_path):
    main = 'variable "path" {}\n' + reading("file(var.path)")
    files = {"live/main.tf": main, "prod.tfvars": 'path = "../a"', "a": "", "b": "", "c": ""}
    commit(tmp_path, files)
    gathered = gather(tmp_path / "live", reach=Reach(likely=["../b"]), complete=False)
    assert packed(gathered.bundle) == {"../a", "../b"}


def test_the_whole_repository_can_be_listed_from_a_root_inside_it(tmp_path):
    commit(tmp_path, {"live/main.tf": reading('fileset("..", "*/*")'), "shared/a": ""})
    gathered = gather(tmp_path / "live")
    files = BundleFiles(gathered.bundle, gathered.sources.cwd, "/")
    assert sorted(files.list_files("..")) == ["live/main.tf", "shared/a"]


def test_a_guess_that_is_too_large_is_left_out_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(packer, "LIMIT_BYTES", 1000)
    main = 'variable "v" { default = "a" }\n' + reading('file("../shared/${var.v}")')
    commit(tmp_path, {"live/main.tf": main, "shared/a": "a", "shared/large": "x" * 2000})
    gathered = gather(tmp_path / "live")
    assert read(gathered, "../shared/a") == b"a"
    with pytest.raises(PermissionError, match="the limit"):
        read(gathered, "../shared/large")
    with pytest.raises(InputError, match=r"most of that is \.\./shared"):
        gather(tmp_path / "live", read_given({"v": "large"}))


IGNORED = ["keys/a.pem", "deep/keys/b.pem", "files/other.json", "files/policy.json", "deep/top"]


@pytest.mark.parametrize(
    ("lines", "hidden"),
    [
        ("keys/*.pem", {"keys/a.pem", "deep/keys/b.pem"}),
        ("/keys/*.pem", {"keys/a.pem"}),
        ("files/\n!files/policy.json", {"files/other.json"}),
        ("!files/policy.json\nfiles/", {"files/other.json", "files/policy.json"}),
        ("  # A comment.\r\n\r\n  deep  \r\n", {"deep/keys/b.pem", "deep/top"}),
    ],
)
def test_terraformignore_follows_terraforms_rules(tmp_path, lines, hidden):
    write(tmp_path, dict.fromkeys(IGNORED, ""))
    write(tmp_path, {"main.tf": reading("file(terraform_data.x.id)"), ".terraformignore": lines})
    assert set(IGNORED) - packed(gather(tmp_path).bundle) == hidden


def test_terraformignore_hides_nothing_that_a_recorded_tool_reads(tmp_path):
    write(tmp_path, {"main.tf": reading('file("data/a")'), "data/a": "a"})
    write(tmp_path, {".terraformignore": "data/"})
    assert packed(gather(tmp_path).bundle) == set()
    assert packed(gather(tmp_path, reach=Reach(recorded=True)).bundle) == {"data/a"}


def test_a_second_checkout_is_the_same_place_with_the_same_bundle(tmp_path):
    files = {"live/main.tf": reading('file(abspath("../a"))'), "a": "a", "test/main.tf": ""}
    first = commit(tmp_path / "origin", files)
    own = gather(tmp_path / "origin/live")
    second = gather(clone(tmp_path / "origin", tmp_path / "second", "--depth=1") / "live")
    assert (own.sources.root, own.sources.commit, own.sources.clean) == ("live", first, True)
    assert own.sources.is_same_place(second.sources)
    assert not own.sources.is_same_place(gather(tmp_path / "origin/test").sources)
    assert own.bundle == second.bundle


def test_a_small_edit_to_a_large_folder_stores_little(tmp_path, journal):
    def stored_bytes():
        return sum(map(len, redis_of(journal).hvals(BLOBS)))

    write(tmp_path, {"main.tf": reading('fileset("site", "*")')})
    write(tmp_path, {f"site/{n}": "".join(new_key()[8:] for _ in range(100)) for n in range(100)})
    put_bundle(journal, gather(tmp_path).bundle)
    before = stored_bytes()
    write(tmp_path, {"site/1": "edited"})
    edited = gather(tmp_path).bundle
    name = put_bundle(journal, edited)
    assert stored_bytes() - before < before / 50
    assert get_bundle(journal, name) == edited


def test_a_worker_keeps_bundles_up_to_a_number_of_bytes(tmp_path):
    write(tmp_path, {"main.tf": reading('fileexists("large")')})
    (tmp_path / "large").write_bytes(bytes(56 << 20))
    gathered, loaded = gather(tmp_path), []
    configs = Configs(lambda name: loaded.append(name) or gathered.bundle)
    for name in "abcca":
        configs.of(Sources(bundle=name))
    assert loaded == list("abca")
