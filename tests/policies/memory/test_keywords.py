import pytest

from trimtab.policies.memory.keywords import terms


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("What did she buy?", "I bought one"),
        ("painting", "She PAINTED it"),
        ("parse invoice", "def parseInvoice("),
        ("user_service", "src/user_service/auth.py"),
        ("cafe", "the Café"),
        ("ключ", "Где Ключ?"),
        ("数据库", "测试数据库的端口"),
    ],
)
def test_a_query_meets_other_forms_of_its_words(query, text):
    assert terms(query)
    assert set(terms(query)) <= set(terms(text))


def test_function_words_and_blobs_take_little_room():
    assert terms("I won't, and it isn’t what they had been") == []
    assert terms("aB3" * 1000) == ["ab3" * 16]
