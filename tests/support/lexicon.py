import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from dishstream.events.columns import DishColumns
from dishstream.events.inputs import Dish
from dishstream.settings import Settings
from dishstream.text.lexicon.reader import Lexicon
from dishstream.text.lexicon.rules import RULE_LABELS, RuleResults, apply_rules
from dishstream.text.tokenization.tokens import tokenize


@cache
def load_built_in_lexicon() -> Lexicon:
    with tempfile.TemporaryDirectory() as cache_directory:
        return Lexicon.load(Settings(cache=Path(cache_directory), lexicon=None))


def parse_dish(line, complete=False):
    """Parse `name ;; ingredient; ingredient ;; description`."""
    name, ingredient_text, description = [*line.split(";;"), "", ""][:3]
    ingredients = [item for item in ingredient_text.split(";") if item.strip()]
    return Dish(name, ingredients=ingredients, description=description, ingredients_complete=complete)


def extract_evidence(dishes, lexicon=None):
    columns = DishColumns(dishes)
    return (lexicon or load_built_in_lexicon()).extract_evidence(
        tokenize(columns), columns.has_complete_ingredients
    )


def evaluate_dishes(dishes, lexicon=None) -> RuleResults:
    return apply_rules(extract_evidence(dishes, lexicon))


def evaluate_claim(dish, label, lexicon=None):
    """Return the rule results of one dish and one built-in `label` as scalars."""
    results, index = evaluate_dishes([dish], lexicon), (0, RULE_LABELS.index(label))
    return SimpleNamespace(
        blocked=results.blocked[index].item(),
        allowed=results.allowed[index].item(),
        confirmed=results.confirmed[index].item(),
        logit=results.logit[index].item(),
    )
