from tests.support.memory import needs_ml
from trimtab.policies.prose import ProseOptions


@needs_ml
def test_a_message_attends_to_its_own_topic():
    from trimtab.adapters.models.scorers import EncoderAttention

    attention = EncoderAttention(ProseOptions().llmlingua2_model)
    dog, taxes = "My dog barks at the postman every morning.", "The tax return is due by the end of April."
    follow_up = "How can I stop the dog barking at the postman?"
    assert attention([taxes, dog, follow_up])[1] > attention([dog, taxes, follow_up])[1]
    assert len(attention(["", "word " * 900, *["ok"] * 198])) == 199
