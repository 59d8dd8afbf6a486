import queue

from trimtab.proxy import periodic
from trimtab.proxy.periodic import Loop, Pause


def test_an_idle_loop_steps_when_it_is_woken_and_not_once_it_is_stopped():
    steps = queue.SimpleQueue()
    loop = Loop("test", lambda: steps.put(True) or Pause(idle=None), Pause(idle=None))
    for _ in range(3):
        loop.start()
        loop.wake()
        assert steps.get(timeout=30)
    loop.stop()
    loop.join()
    assert steps.empty()


def test_a_rest_ends_on_stopping_but_not_on_waking():
    steps = []
    loop = Loop("test", lambda: steps.append(True) or Pause(), Pause(rest=3_600))
    loop.start()
    loop.wake()
    loop.join(0.02)
    loop.stop()
    loop.join()
    assert steps == []


def test_a_step_that_fails_is_logged_and_tried_again(monkeypatch, caplog):
    monkeypatch.setattr(periodic, "AFTER_FAILURE", Pause())
    divisors, results = iter([0, 1]), queue.SimpleQueue()
    loop = Loop("sums", lambda: results.put(1 / next(divisors)) or Pause(idle=None), Pause())
    loop.start()
    assert results.get(timeout=30) == 1
    loop.stop()
    assert "Background work on sums failed" in caplog.text
