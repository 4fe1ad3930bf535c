from tests.faults.soak import passed, soak


def test_a_short_soak_creates_nothing_twice_and_loses_nothing(tmp_path):
    figures = soak(tmp_path, faults=6, creates=30, seed=2)
    assert passed(figures), figures
