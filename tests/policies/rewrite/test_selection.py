import json

from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Decision
from trimtab.policies.rewrite.history import History
from trimtab.policies.rewrite.options import KeepOptions
from trimtab.policies.rewrite.selection import latest_break, select


def step(result, images=0, **arguments):
    text = json.dumps(arguments)
    return [
        Item(Kind.CALL, text, "id", "tool", tokens=len(text) // 4),
        Item(Kind.RESULT, result, "id", tokens=500 + 1_200 * images, images=images),
    ]


def edit(path, lines=20):
    return step(f"edited {path} {lines}", path=path, new="return the_new_value + 1\n" * lines)


def filler(count):
    return [item for number in range(count) for item in step(f"fine {number}", command=f"true {number}")]


def stays(first, *later):
    working, _ = select(History([*first, *(item for part in later for item in part)], Decision()), 2, KeepOptions())
    return 0 in working


def test_the_file_under_edit_stays_and_an_unrelated_read_goes():
    assert stays(step("source", path="src/cart.py"), filler(8), edit("src/cart.py"))
    assert not stays(step("source", path="src/other.py"), filler(8), edit("src/cart.py"))


def test_a_read_goes_once_it_is_repeated_or_the_file_is_overwritten():
    read = step("source", path="src/cart.py")
    assert not stays(read, step("newer source", path="src/cart.py"), edit("src/cart.py"), filler(2))
    assert not stays(read, edit("src/cart.py", lines=100), filler(2))


def test_a_duplicate_result_and_an_old_image_go():
    assert not stays(step("source", path="src/cart.py"), step("source", file="src/cart.py"), edit("src/cart.py"))
    assert not stays(step("", images=3, path="src/cart.py"), filler(3), edit("src/cart.py"))


def test_an_error_stays_until_its_command_is_run_again():
    failure = step("Process exited with code 1\nboom", command="make")
    assert stays(failure, filler(4))
    assert not stays(failure, step("ok", command="make"), filler(4))


def test_a_result_stays_while_later_calls_take_names_from_it():
    profile = step("orders: order_111 order_222 order_333", user="ada")
    uses = [step(f"shipped {number}", order=f"order_{number}") for number in (111, 222, 333)]
    assert stays(profile, *uses)
    assert not stays(profile, filler(3))


def test_a_break_is_where_the_model_stops_using_what_came_before():
    before = [*step("see order_111 and order_222", user="ada"), Item(Kind.USER, "Now something else.")]

    def break_with(*orders):
        work = [item for order in orders for item in step("fine", order=order)]
        return latest_break(History([*before, *work], Decision()))

    assert break_with("order_777", "order_888", "order_999") == 2
    assert break_with("order_777", "order_111", "order_222") == 0
