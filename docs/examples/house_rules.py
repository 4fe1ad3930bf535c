from shadowplan import ResourceDiff


def rebuild_on_new_user_data(diff: ResourceDiff) -> None:
    if diff.exists and diff.has_change("user_data"):
        diff.force_new("user_data")


def volumes_never_shrink(diff: ResourceDiff) -> None:
    if diff.exists and diff.new_value_known("size"):
        old, new = diff.get_change("size")
        if new < old:
            raise ValueError(f"volumes may not shrink ({old} to {new} GiB)")
