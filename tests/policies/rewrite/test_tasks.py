from tests.policies.rewrite.rewriting import after_a_pause, bury, document
from tests.support.tasks import do_task, request_for
from trimtab.policies.rewrite.tasks import State


def test_a_task_that_the_user_returns_to_is_active_again_and_stays(patient):
    agent = patient(mode="aggressive")
    for number in range(5):
        do_task(agent, number, steps=2, answer=document(number))
    sent = after_a_pause(agent.user("Going back: something remains wrong within src/part_0.py, kindly revisit."))
    assert [task.state for task in agent.gateway.outcome.tasks[:2]] == [State.ACTIVE, State.EVICTABLE]
    assert document(0) in sent.text and document(1) not in sent.text


def test_the_latest_answers_stay_since_one_may_be_the_plan(patient):
    agent = patient(mode="aggressive")
    for number in range(4):
        do_task(agent, number, steps=1, answer=document(number))
    sent = bury(agent.user(request_for(4)))
    assert [document(number) in sent.text for number in range(4)] == [False, False, True, True]
