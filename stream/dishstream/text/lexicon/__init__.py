"""Rule-based evidence about a dish, available before any label is learned.

`files` parses the word lists and `index` compiles them. For each batch, `words` and `matching` find the
term matches, and `scope` (with `negations` and `qualifiers`) and `main_ingredients` apply the grammar.
`declarations`, `mentions`, `statements`, `free_of_marks`, `unknown_words` and `withholding` decide which
claims are withheld. `evidence` aggregates the matches per dish, and `rules` decides each claim.
`reader.Lexicon` is the entry point.
"""
