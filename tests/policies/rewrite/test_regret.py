import pytest

from tests.policies.rewrite.rewriting import PATIENT, after_a_pause, bury, document, run
from tests.support.agent import Agent
from tests.support.wire import Say
from trimtab.policies.markers import RECALL_TOOL, refs_in
from trimtab.policies.rewrite.history import History
from trimtab.policies.rewrite.regret import caution, cost_of_regret

CODE = document("the code")


@pytest.mark.parametrize(
    ("again", "regretted"), [(CODE, True), ("All is new here, and no line is as before.\n" * 60, False)]
)
def test_what_is_fetched_again_stays_and_the_conversation_is_cut_less(patient, again, regretted):
    agent = run(patient().user("Go."), "cat src/cart.py", CODE)
    assert CODE not in bury(agent).text
    assert (again in bury(run(agent.user("On."), "sed -n 1,99p src/cart.py", again)).text) == regretted

    plan = agent.gateway.flights[-1].plan
    history = History(plan.conversation.items, plan.outcome.decision)
    assert (caution(history) > 1) == regretted
    price = cost_of_regret(history, plan.inputs.rules, 10_000)
    history.decision.regrets = ()
    assert (price > cost_of_regret(history, plan.inputs.rules, 10_000)) == regretted


def test_what_is_recalled_right_after_a_rewrite_stays_through_the_next(patient, start, upstream, dialect):
    agent = run(patient(dialect).user("Go."), "cat src/cart.py", CODE)
    agent.work(6, lines=160)
    planning, sent = agent.gateway, after_a_pause(agent.fork())
    recalling = Agent(start(keep=PATIENT), upstream, dialect)
    recalling.history = agent.history
    recalling.send(Say(calls=[(RECALL_TOOL, {"ref": refs_in(sent.text)[0]})]), Say("Seen."))
    assert CODE in bury(agent.user("On.")).text
    assert len(planning.outcome.decision.regrets) == 1
