from shadowplan.fleet.declining import Declining
from shadowplan.fleet.queue.broker import Broker
from shadowplan.fleet.queue.claims import Claims
from shadowplan.fleet.queue.model import make_id
from shadowplan.fleet.queue.store import Runs


def test_a_declined_run_that_a_failover_has_lost_is_passed_to_nobody(journal):
    broker = Broker.beside(journal)
    declining = Declining(Claims(journal, broker, 60), Runs(journal))

    declining.pass_on(make_id("run", "s", "0" * 18), "apply", "")

    assert broker.depth("apply") == 0
