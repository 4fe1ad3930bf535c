import json
import random
from contextlib import closing

from tests.faults.soak import passed, soak
from tests.faults.tenants import Tenants


def test_a_short_soak_creates_nothing_twice_and_loses_nothing(tmp_path):
    figures = soak(tmp_path, faults=6, creates=30, seed=2)
    assert passed(figures), json.dumps(figures)


def test_the_tenants_model_notices_a_change_that_is_undone(rig, api):
    rig.worker()
    with closing(Tenants(rig, api, random.Random(1), tenants=1)) as tenants:
        assert tenants.is_idle() and tenants.audit()["changes undone"] == []
        rig.client.apply(stack="tenant-0", variables={"size": 0}).wait()
        tenants.check()
        assert tenants.audit()["changes undone"] == [("tenant-0", "size", 2)]
