"""Prose written for these tests."""

PARAGRAPHS = [
    "The harbour town grew slowly along the northern shore of the bay, where the water was calm and the fishing was"
    " good. Over the years the people who lived there built a long stone wall to shelter the boats from the winter"
    " storms. It was, by all accounts, a very quiet and pleasant place in which to live. The market opened early in"
    " the morning and the streets were soon full of traders and their carts.",
    "When the railway arrived, the character of the place began to change in ways that surprised the older families."
    " Visitors came from the cities to walk on the sand and to breathe the clean air of the coast. Hotels were built"
    " along the front, and the old warehouses were turned into shops and tea rooms. As it happens, that is the sort"
    " of thing that tends to happen in places of this kind.",
    "The council kept careful records of the trade that passed through the port, and historians have made good use"
    " of them. The ledgers describe cargoes of timber, salt and wool that were carried to the towns of the south."
    " They also show that the merchants were in the habit of lending money to each other in the lean season. The"
    " picture that emerges is of a community that was bound together by trust and by debt.",
]
PROTECTED = [
    "Never delete the production database.",
    "The keeper does not eat peanuts in the tower.",
    "Rotate the signing keys at the end of the season.",
    "Visitors must leave their boats at the outer wall.",
    "on 2024-03-15 and",
    "about 48,213 tonnes",
    "/srv/app/src/user_service/auth_utils.py",
    "parseLedger",
    "`i.qty != 0`",
    '"the tide is in. The boats are out"',
    "```python\nthe total of the day is added to the sum of the week\n```",
    '{"user_id": 48213, "note": "it is the first of the orders that came in"}',
]
FACTS = (
    "{} {} {} {} The survey was made {} it counted {} of stone in the wall. The rules are kept in {} and they are"
    " read by {} when the test {} holds for the order. The sign on the door says {} to the people who pass.\n\n{}\n\n{}"
).format(*PROTECTED)


def article(paragraphs):
    return "\n\n".join([*(PARAGRAPHS[n % len(PARAGRAPHS)] for n in range(paragraphs)), FACTS])
