from itertools import islice

from benchmarks.menus import read_rows, recombine_dishes
from dishstream.events.serialization.json import DISH_PARSER
from harness.commands import ROOT

ROWS = read_rows(ROOT / "workers/dishstream_workers/demo/dishes.jsonl")


def sample_dishes(count, **options):
    return DISH_PARSER.parse_all([value for _, value, _ in islice(recombine_dishes(ROWS, **options), count)])


def test_generated_dishes_are_unique():
    dishes = sample_dishes(10_000)
    assert len({(dish.item_name, *dish.ingredients) for dish in dishes}) == len(dishes)
    assert not any(dish.labels for dish in dishes)


def test_generated_labels_match_real_dish_of_same_source():
    real_labels = {(row["source"], *sorted(row["labels"].items())) for row in ROWS}
    assert {
        (dish.source, *sorted(dish.labels.items())) for dish in sample_dishes(1_000, labelled=True)
    } <= real_labels


def test_vocabulary_grows_at_decreasing_rate():
    dishes, vocabulary, new_word_counts = sample_dishes(9_000), set(), []
    for start in range(0, len(dishes), 3_000):
        texts = (" ".join([dish.item_name, *dish.ingredients]) for dish in dishes[start : start + 3_000])
        words = set(" ".join(texts).split())
        new_word_counts.append(len(words - vocabulary))
        vocabulary |= words
    assert new_word_counts[0] > new_word_counts[1] > new_word_counts[2] > 0
