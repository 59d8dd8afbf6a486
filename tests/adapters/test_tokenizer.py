import threading

from trimtab.adapters.tokenizer import SLICE_CHARACTERS, Tokenizer


def test_counts_are_estimates_while_the_vocabulary_hangs_and_exact_after():
    tokenizer, downloaded = Tokenizer(), threading.Event()
    loading = tokenizer.load_in_background(lambda: downloaded.wait(30) and str.split)
    assert tokenizer.count("a" * 400) == 100

    downloaded.set()
    loading.join()
    assert tokenizer.count("a" * 400) == 1


def test_a_vocabulary_that_cannot_be_fetched_leaves_estimates():
    def fails():
        raise OSError("no network")

    tokenizer = Tokenizer()
    tokenizer.load_in_background(fails).join()
    assert tokenizer.count("half a pair: \ud83d") == 4


def test_a_long_text_is_counted_from_a_few_short_slices():
    tokenizer, seen = Tokenizer(), []
    tokenizer.load_in_background(lambda: lambda text: seen.append(len(text)) or text[::4]).join()
    assert tokenizer.count(" " * 4_000_000) == 1_000_000
    assert max(seen) <= SLICE_CHARACTERS and len(seen) <= 8
