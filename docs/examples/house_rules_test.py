import pytest
from house_rules import rebuild_on_new_user_data, volumes_never_shrink

from shadowplan.testing import customize


def test_new_user_data_replaces_the_instance():
    old, new = {"user_data": "a"}, {"user_data": "b"}
    assert customize(rebuild_on_new_user_data, "aws_instance", old=old, new=new).action == "replace"


def test_a_volume_may_not_shrink():
    with pytest.raises(ValueError, match="may not shrink"):
        customize(volumes_never_shrink, "aws_ebs_volume", old={"size": 20}, new={"size": 10})
