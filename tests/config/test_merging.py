"""Whose each variable is, and what a proposal does to it."""

# ruff: noqa: C408

import msgspec
import pytest

from shadowplan.config.ephemeral_variables import ephemeral_values, without_ephemeral
from shadowplan.config.gather import gather, read_given
from shadowplan.config.gather.given import propose
from shadowplan.config.inputs import Given
from shadowplan.config.merging import (
    VariablesInDoubtError,
    checkout_key,
    merge_variables,
    with_options,
    with_refreshed_values,
    with_template,
    without_restated_values,
)
from shadowplan.config.variables import root_values, written_in
from shadowplan.language.problems import Problems
from shadowplan.language.static import literal
from tests.support.git import clone, commit

MAIN = 'variable "x" { default = "default" }\n'
TFVARS, AUTO, PROD = "terraform.tfvars", "more.auto.tfvars", "env/prod.tfvars"
DOUBT = "in doubt"


def setting(files):
    return {name: value and f'x = "{value}"\n' for name, value in files.items()}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def values_of(sources, gathered):
    problems = Problems()
    values = root_values(gathered.config.root.variables, sources.variables, problems)
    problems.raise_any()
    return {name: value.raw for name, value in values.items()}


def outcome(stored, folder, *, for_one_stack, **options):
    gathered = gather(folder, read_given(**options), complete=False)
    keys = [checkout_key(value, stored) for value in stored.variables]
    proposal = propose(gathered.sources, folder, keys, for_one_stack=for_one_stack)
    try:
        return values_of(merge_variables(stored, proposal.narrowed_to(stored)), gathered)["x"]
    except VariablesInDoubtError as error:
        assert ".tfvars" in str(error)
        return DOUBT


def as_in_format_2(sources):
    values = [Given(v.origin, v.text, v.name, v.json, v.automatic) for v in sources.variables]
    return msgspec.structs.replace(sources, variables=tuple(values))


# `tracked` and `written` are in the folder that is applied. `edit` is committed in a clone, and
# `dirty` is written there. The last two columns are x under a proposal for many stacks and for one.
CASES = {
    "an edit": (dict(tracked={TFVARS: "a"}, edit={TFVARS: "b"}), "b", "b"),
    "a deletion": (dict(tracked={TFVARS: "a"}, edit={TFVARS: None}), "default", "default"),
    "a new tracked file": (dict(tracked={TFVARS: "a"}, edit={AUTO: "b"}), "b", "b"),
    "a new file of lower rank": (dict(tracked={AUTO: "a"}, edit={TFVARS: "b"}), "a", "a"),
    "an uncommitted edit": (dict(tracked={TFVARS: "a"}, dirty={TFVARS: "b"}), DOUBT, "b"),
    "an edit of a --var-file": (dict(tracked={PROD: "a"}, file=PROD, edit={PROD: "b"}), "b", "b"),
    "an edit of another's": (
        dict(tracked={PROD: "a"}, file=PROD, edit={"env/dev.tfvars": "b"}),
        "a",
        "a",
    ),
    "an untracked file stays": (dict(written={TFVARS: "own"}), "own", "own"),
    "the same untracked file": (dict(written={TFVARS: "own"}, dirty={TFVARS: "own"}), "own", "own"),
    "another tenant's file": (dict(written={TFVARS: "own"}, dirty={TFVARS: "b"}), DOUBT, "b"),
    "a file that the stack never had": (dict(dirty={AUTO: "b"}), DOUBT, "b"),
    "an overwritten file stays": (
        dict(tracked={TFVARS: "a"}, written={TFVARS: "own"}),
        "own",
        "own",
    ),
    "an edit under an overwritten file": (
        dict(tracked={TFVARS: "a"}, written={TFVARS: "own"}, edit={TFVARS: "b"}),
        DOUBT,
        "b",
    ),
    "an edit under an overwritten --var-file": (
        dict(tracked={PROD: "a"}, written={PROD: "own"}, file=PROD, edit={PROD: "b"}),
        DOUBT,
        "b",
    ),
    "an option outranks an edit": (
        dict(tracked={TFVARS: "a"}, var="own", edit={TFVARS: "b", AUTO: "c"}),
        "own",
        "own",
    ),
    "a tracked file outranks the environment": (dict(env="own", edit={TFVARS: "b"}), "b", "b"),
    "the environment stays": (dict(env="own"), "own", "own"),
    "--var replaces all": (dict(var="own", written={AUTO: "own"}, new_var="b"), "b", "b"),
    "format 2, unchanged": (dict(tracked={TFVARS: "a"}, old=True), "a", "a"),
    "format 2, edited": (dict(tracked={TFVARS: "a"}, old=True, edit={TFVARS: "b"}), DOUBT, "b"),
    "format 2, file gone": (dict(written={TFVARS: "own"}, old=True), "own", "own"),
    "format 2, an edited --var-file": (
        dict(tracked={PROD: "a"}, file=PROD, old=True, edit={PROD: "b"}),
        DOUBT,
        "b",
    ),
}


@pytest.mark.parametrize(("case", "for_many", "for_one"), CASES.values(), ids=CASES)
def test_a_proposal_moves_the_codes_values_and_keeps_the_stacks_own(
    tmp_path, case, for_many, for_one
):
    origin = tmp_path / "origin"
    commit(origin, {"main.tf": MAIN} | setting(case.get("tracked", {})))
    write(origin, setting(case.get("written", {})))
    given = read_given(
        assignments=[f"x={case['var']}"] if "var" in case else [],
        var_files=[origin / case["file"]] if "file" in case else [],
    )
    environment = {"TF_VAR_x": case["env"]} if "env" in case else {}
    stored = gather(origin, given, environ=environment).sources
    if case.get("old"):
        stored = as_in_format_2(stored)
    checkout = clone(origin, tmp_path / "checkout")
    commit(checkout, setting(case.get("edit", {})))
    write(checkout, setting(case.get("dirty", {})))
    assignments = [f"x={case['new_var']}"] if "new_var" in case else []
    found = [
        outcome(stored, checkout, for_one_stack=single, assignments=assignments)
        for single in (False, True)
    ]
    assert found == [for_many, for_one]


def test_a_tenants_tracked_file_is_not_exchanged_for_the_templates(tmp_path):
    files = {f"{root}/main.tf": MAIN for root in ("acme", "template")}
    commit(tmp_path, files | setting({f"acme/{TFVARS}": "own", f"template/{TFVARS}": "a"}))
    stored = gather(tmp_path / "acme").sources
    assert outcome(stored, tmp_path / "template", for_one_stack=False) == DOUBT
    commit(tmp_path, setting({f"acme/{TFVARS}": "edited", f"template/{TFVARS}": None}))
    assert outcome(stored, tmp_path / "template", for_one_stack=False) == "edited"


def test_a_template_follows_its_own_files_and_replaces_none_of_the_stacks(tmp_path):
    commit(tmp_path, {"main.tf": MAIN} | setting({TFVARS: "a", PROD: "prod"}))
    plain = gather(tmp_path).sources
    by_option = gather(tmp_path, read_given(var_files=[tmp_path / PROD])).sources
    write(tmp_path, setting({TFVARS: "own"}))
    overwritten = gather(tmp_path).sources

    commit(tmp_path, setting({TFVARS: "b"}))
    edited = gather(tmp_path)
    assert values_of(with_template(plain, edited.sources), edited) == {"x": "b"}
    assert values_of(with_template(by_option, edited.sources), edited) == {"x": "prod"}
    with pytest.raises(VariablesInDoubtError):
        with_template(overwritten, edited.sources)

    commit(tmp_path, {TFVARS: None})
    deleted = gather(tmp_path)
    assert values_of(with_template(plain, deleted.sources), deleted) == {"x": "default"}
    write(tmp_path, setting({"new.tfvars": "new"}))
    asked = with_options(deleted.sources, read_given(var_files=[tmp_path / "new.tfvars"]))
    assert values_of(with_template(overwritten, asked), deleted) == {"x": "new"}


def test_a_tracked_link_to_a_file_outside_the_repository_is_not_read(tmp_path):
    origin = tmp_path / "origin"
    commit(origin, {"main.tf": MAIN} | setting({PROD: "a"}))
    stored = gather(origin, read_given(var_files=[origin / PROD])).sources
    write(tmp_path, setting({"private.tfvars": "private"}))
    (origin / PROD).unlink()
    (origin / PROD).symlink_to(tmp_path / "private.tfvars")
    commit(origin)
    assert outcome(stored, origin, for_one_stack=True) == DOUBT


def test_a_refresh_keeps_the_stacks_own_values_that_it_used_and_no_edit_of_the_code(tmp_path):
    commit(tmp_path, {"main.tf": MAIN + 'variable "token" {}'} | setting({TFVARS: "a"}))
    stored = gather(tmp_path, read_given(assignments=["token=old"])).sources
    commit(tmp_path, setting({TFVARS: "not applied"}))
    refreshed = gather(tmp_path, environ={"TF_VAR_token": "new", "TF_VAR_x": "outranked"})
    kept = with_refreshed_values(stored, refreshed.sources, refreshed.config.root.variables)
    assert values_of(kept, refreshed) == {"x": "a", "token": "new"}


def test_a_saved_plans_values_are_kept_only_where_nothing_else_explains_them(tmp_path):
    write(
        tmp_path, {"main.tf": MAIN + 'variable "y" {}\nvariable "z" {}', TFVARS: "y = [1]\nz = 1"}
    )
    planned = read_given({"x": "default", "y": [1], "z": 2})
    gathered = gather(tmp_path, [msgspec.structs.replace(value, kept=True) for value in planned])
    kept = without_restated_values(gathered.sources, gathered.config.root.variables)
    assert [value.name for value in kept.variables] == ["", "z"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (TFVARS, 'token = <<END\nhunter2\nEND\nmode = "0644" # hunter2\n'),
        (f"{TFVARS}.json", '{"token": "hunter2\\n", "mode": "0644"}'),
        (f"{TFVARS}.yaml", "token: |\n  hunter2\nmode: 0644\n"),
    ],
)
def test_an_ephemeral_value_is_cut_out_of_a_file(tmp_path, name, text):
    main = 'variable "token" { ephemeral = true }\nvariable "mode" { type = string }'
    write(tmp_path, {"main.tf": main, name: text})
    gathered = gather(tmp_path)
    declared = gathered.config.root.variables
    stored = without_ephemeral(gathered.sources, declared)
    assert b"hunter2" not in stored.pack()
    values = root_values(declared, stored.variables, Problems())
    assert (values["mode"].raw, values["token"].is_known) == ("0644", False)

    (token,) = ephemeral_values(gathered.sources.variables, ["token"])
    assert "0644" not in token.text
    whole = msgspec.structs.replace(stored, variables=(*stored.variables, token))
    assert values_of(whole, gathered) == {"token": "hunter2\n", "mode": "0644"}
    proposal = propose(gathered.sources, tmp_path, [], for_one_stack=False)
    assert b"hunter2" not in merge_variables(stored, proposal).pack()


@pytest.mark.parametrize("text", ['size = "a: b"', '{"size": "a: b"}', "size: 'a: b'"])
def test_a_variable_file_whose_name_does_not_tell_its_syntax_is_read(text):
    problems = Problems()
    written = written_in(Given("/dev/fd/63", text), problems)
    assert {name: literal(entry.expression, problems).raw for name, entry in written.items()} == {
        "size": "a: b"
    }
    assert not problems
