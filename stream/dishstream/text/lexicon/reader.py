"""The lexicon's entry point: loads the built-in and user word lists and extracts evidence from dishes."""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dishstream.events.examples import TermReview
from dishstream.settings import Settings
from dishstream.text.lexicon import files, words
from dishstream.text.lexicon.codes import read_codes
from dishstream.text.lexicon.context import Context, copy_match_roles, get_violated_labels
from dishstream.text.lexicon.declarations import (
    OPENS_DECLARATION,
    copy_trace_flags,
    read_declared_fields,
    read_notes,
)
from dishstream.text.lexicon.evidence import (
    FACT_COUNT,
    HAS_LIST,
    LIST_DETAILED,
    TAG_COLUMN_COUNT,
    WORD_ROW_COUNT,
    Evidence,
    aggregate_matches,
    compute_coverage,
    count_food_items,
)
from dishstream.text.lexicon.free_of_marks import apply_free_of_marks
from dishstream.text.lexicon.index import LexiconIndex, load_index
from dishstream.text.lexicon.main_ingredients import apply_main_ingredients
from dishstream.text.lexicon.matches import MATCH_DTYPE, NUMBER, Matches, Senses
from dishstream.text.lexicon.matching import Trie, find_matches
from dishstream.text.lexicon.mentions import MAKES_MENTION, check_mentions
from dishstream.text.lexicon.reasons import INCOMPLETE_INGREDIENTS, REASONS
from dishstream.text.lexicon.reviewed import ReviewedTerms
from dishstream.text.lexicon.scope import apply_grammar
from dishstream.text.lexicon.statements import STACK_SHAPE, apply_statement, parse_statement
from dishstream.text.lexicon.tags import FREE_OF_LABELS
from dishstream.text.lexicon.unknown_words import flag_bare_numbers, withhold_for_unknown_words
from dishstream.text.lexicon.withholding import withhold_for_foods
from dishstream.text.tokenization.folding import ITEM
from dishstream.text.tokenization.tokens import (
    DECLARED,
    DESCRIPTION,
    FIELD_COUNT,
    INGREDIENTS,
    NAME,
    SECTION,
    UNREAD,
    Tokens,
    WordRowCache,
)
from dishstream.utils.jit import kernel

_NO_ADDITIVE_STEM = words.SKIPPED_STEM - 1
_MIN_LIST_FOODS = 3
# A shorter incomplete list is a summary, which may give only the accompaniments.
_MIN_RECIPE_FOODS = 6
_MIN_STATEMENT_PARTS = 8
# Beside an incomplete list, a longer description is a recipe's narrative, which also discusses other dishes.
_MAX_MENU_TEXT_WORDS = 20
# A longer narrative is an article, most of which is not about what is served.
_MAX_SUMMARY_WORDS = 45


class Lexicon:
    def __init__(self, index: LexiconIndex) -> None:
        self.index = index
        self._reviewed: ReviewedTerms | None = None
        self._additive_stem = index.stems.index("e") if "e" in index.stems else _NO_ADDITIVE_STEM
        self._word_rows = WordRowCache(
            words.WordAnalyzer(index).build_rows, np.int32, (words.WORD_COLUMN_COUNT,)
        )

    @classmethod
    def load(cls, settings: Settings) -> Self:
        paths = files.list_built_in_paths()
        if settings.lexicon:
            paths += files.list_user_paths(settings.lexicon)
        return cls(load_index({path: files.read_file(path) for path in paths}, settings.cache.expanduser()))

    def with_reviews(self, reviews: Sequence[TermReview]) -> Self:
        """Return a lexicon that also applies `reviews`. It shares this one's index and word cache."""
        lexicon = copy(self)
        lexicon._reviewed = ReviewedTerms(self.index, reviews) if reviews else None
        return lexicon

    def extract_evidence(self, tokens: Tokens, is_complete: NDArray[np.bool_]) -> Evidence:
        """Match terms in the batch `tokens`, apply the grammar, and aggregate the matches per dish.

        `is_complete` has shape (dishes,) and says whether each ingredient list is complete.
        """
        tags = np.zeros((len(tokens), TAG_COLUMN_COUNT), np.uint32)
        facts = np.zeros((len(tokens), FACT_COUNT), np.bool_)
        word_evidence = np.zeros((WORD_ROW_COUNT, len(tokens.ids)), np.uint32)
        matches, index = (
            np.zeros(tokens.max_dish_length * words.MAX_TERMS_PER_WORD + 2, MATCH_DTYPE),
            self.index,
        )
        matches[0]["gap"] = ITEM
        word_ids, word_rows, terms = tokens.ids, self._word_rows(tokens), self._reviewed or index
        withheld = np.zeros((len(tokens), len(REASONS)), np.int64)
        word_arrays = tokens.words.arrays
        context = Context(
            ids=tokens.ids,
            gaps=tokens.gaps,
            punctuation=tokens.punctuation,
            roles=np.zeros(len(tokens.ids), np.int64),
            word_offsets=word_arrays.offsets,
            code_points=word_arrays.code_points,
            word_rows=word_rows,
            words=word_evidence,
            withheld=np.zeros(len(REASONS), np.int64),
        )
        if self._reviewed:
            word_ids, word_rows = self._reviewed.apply_to_rows(tokens, word_rows)
        trie = index.edge_offsets, index.edge_stems, index.edge_nodes, index.node_terms
        term_arrays = word_ids, word_rows, trie, terms.senses, terms.sense_offsets, self._additive_stem
        scratch = matches, np.empty(STACK_SHAPE, np.int64)
        _extract_evidence(context, tokens.offsets, is_complete, *term_arrays, *scratch, tags, facts, withheld)
        return Evidence(tags, facts, word_evidence, withheld)


@kernel
def _extract_evidence(
    context: Context,
    offsets: NDArray[np.int64],
    is_complete: NDArray[np.bool_],
    word_ids: NDArray[np.int32],
    word_rows: NDArray[np.int32],
    trie: Trie,
    senses: Senses,
    sense_offsets: NDArray[np.int32],
    additive_stem: int,
    scratch_matches: Matches,
    stack: NDArray[np.int64],
    tags: NDArray[np.uint32],
    facts: NDArray[np.bool_],
    withheld: NDArray[np.int64],
) -> None:
    """Process one dish at a time, so that `scratch_matches` stays in the CPU cache."""
    for dish in range(len(tags)):
        field_offsets = offsets[dish * FIELD_COUNT :]
        sentinel_index, is_english = find_matches(
            context,
            word_ids,
            field_offsets,
            word_rows,
            trie,
            senses,
            sense_offsets,
            additive_stem,
            scratch_matches,
        )
        matches = scratch_matches[: sentinel_index + 1]
        _analyze_dish(matches, context, field_offsets, is_complete[dish], is_english, stack, facts[dish])
        aggregate_matches(matches, context.roles, tags[dish], facts[dish], context.words)
        compute_coverage(field_offsets, context.roles, facts[dish])
        for reason in range(len(context.withheld)):
            withheld[dish, reason], context.withheld[reason] = context.withheld[reason], 0


@kernel
def _analyze_dish(
    matches: Matches,
    context: Context,
    offsets: NDArray[np.int64],
    is_complete: bool,
    is_english: bool,
    stack: NDArray[np.int64],
    facts: NDArray[np.bool_],
) -> None:
    """Apply the grammar and the safety checks to one dish's `matches`."""
    all_roles = copy_match_roles(matches, context)
    list_start, list_stop = offsets[INGREDIENTS], offsets[DESCRIPTION]
    food_count = count_food_items(context.gaps, context.roles, list_start, list_stop)
    has_list, is_recipe = food_count >= _MIN_LIST_FOODS, food_count >= _MIN_RECIPE_FOODS
    description_length = offsets[SECTION] - offsets[DESCRIPTION]
    is_narrative = has_list and not is_complete and description_length > _MAX_MENU_TEXT_WORDS
    is_article = is_narrative and description_length > _MAX_SUMMARY_WORDS

    # 1. Declarations.
    if all_roles & OPENS_DECLARATION or offsets[DECLARED] < offsets[UNREAD]:
        read_notes(matches, context, offsets, is_narrative)
        read_declared_fields(context, offsets)
        copy_trace_flags(matches, context)
    for field in (NAME, INGREDIENTS, DESCRIPTION, SECTION):
        if offsets[field] < offsets[field + 1]:
            needs_brackets = field == DESCRIPTION and is_narrative
            read_codes(context, offsets[field], offsets[field + 1], field, is_complete, needs_brackets)

    # 2. Negations, qualifiers and main ingredients.
    apply_grammar(matches)
    if all_roles & MAKES_MENTION:
        check_mentions(matches, context, offsets, has_list, is_narrative, is_article)
    apply_main_ingredients(matches)

    # 3. The ingredient statement.
    part_count = parse_statement(context, list_start, list_stop, is_complete, stack)
    is_complete = is_complete and part_count > 0
    is_detailed = is_complete and part_count >= _MIN_STATEMENT_PARTS
    if list_start < list_stop:
        apply_statement(matches, context, offsets, is_detailed)
    facts[HAS_LIST], facts[LIST_DETAILED] = has_list or is_detailed, is_detailed
    marked_tags = 0
    if not is_complete:
        marked_tags = apply_free_of_marks(matches, context, offsets) if all_roles & MAKES_MENTION else 0
        context.withheld[INCOMPLETE_INGREDIENTS] = FREE_OF_LABELS & ~get_violated_labels(marked_tags)

    # 4. Everything that remains uncertain.
    if all_roles & NUMBER:
        flag_bare_numbers(matches, context, offsets)
    withhold_for_unknown_words(
        matches, context, offsets, is_complete, is_recipe, is_detailed, is_english, is_article
    )
    withhold_for_foods(
        matches,
        context,
        is_complete,
        has_list,
        is_recipe,
        is_detailed,
        is_narrative,
        marked_tags,
    )
