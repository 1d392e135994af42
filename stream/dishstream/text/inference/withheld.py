"""The reasons for which a `value` is null. The rules supply most of them."""

from dishstream.text.lexicon.reasons import REASONS as RULE_REASONS

# Indexed by reason code. Code 0 means that the value is published.
WITHHELD_REASONS = (*RULE_REASONS, "low_confidence", "contradicting_label", "option", "refuted_source")
LOW_CONFIDENCE, CONTRADICTING_LABEL, OPTION, REFUTED_SOURCE = range(len(RULE_REASONS), len(WITHHELD_REASONS))
