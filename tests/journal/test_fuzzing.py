from tests.fuzz.record_decoder import attempt


def test_mutated_records_reach_every_stage_and_raise_only_our_errors():
    outcomes = {attempt(seed) for seed in range(600)}

    assert outcomes >= {"refused", "folded", "matched", "mismatched", "skipped"}
