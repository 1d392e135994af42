import html
import json

import pytest

from dishstream.events.corrections import is_claim
from tests.support.model import load_model, parse_predictions
from tests.support.website import format_json_ld

INGREDIENTS = ["lentils", "chicken stock"]
ITEMS = "<li>lentils</li><li>chicken stock</li>"
RECIPE = {"@context": "https://schema.org", "@type": "Recipe", "name": "Dal"}
FULL_RECIPE = RECIPE | {"recipeIngredient": INGREDIENTS}
FACTS = "<ul><li>Serves: 4</li><li>Total time: 40 minutes</li></ul>"
STEPS = "<ol><li>Boil the lentils</li></ol>"
PAGES = {
    "json-ld in meta": f'<meta name="application/ld+json" content="{html.escape(json.dumps(FULL_RECIPE))}">',
    "empty list": format_json_ld(RECIPE | {"recipeIngredient": []}) + f"<h2>Ingredients</h2><ul>{ITEMS}</ul>",
    "teasers": format_json_ld([RECIPE | {"name": "Other Curry"}, FULL_RECIPE]),
    "repeated data": format_json_ld([FULL_RECIPE, FULL_RECIPE | {"description": "Plain"}]),
    "ingredients only in microdata": format_json_ld(RECIPE)
    + """<div itemscope itemtype="http://data-vocabulary.org/Recipe"><b itemprop="name">Dal</b>
        <p itemprop="ingredient">lentils</p><p itemprop="ingredient">chicken stock</p></div>""",
    "heading": f"<h1>Dal</h1>{FACTS}<h2>Zutaten für 4</h2><ul>{ITEMS}</ul><h2>Zubereitung</h2>{STEPS}",
    "groups": """<title>Dal | Blog</title><h1>Blog</h1><h1>Dal</h1><h2>Ingredients</h2><ul><li>lentils</ul>
        <h3>For the broth</h3><ul><li>chicken stock</ul><h2>Equipment</h2><ul><li>Pan</ul>""",
    "paragraphs": "<h1>Dal</h1><p><b>Ingrédients :</b></p><p>lentils<br>chicken stock</p><p>Préparation</p>"
    + STEPS,
    "paragraphs with class name": format_json_ld(RECIPE)
    + '<div class="ingredients"><p>lentils</p><p>chicken stock</p></div>',
    "list repeated for print": "<h1>Dal</h1>" + f"<h2>Ingredients</h2><ul>{ITEMS}</ul>" * 2,
    "share buttons": f'<h1>Dal</h1><h2>Ingredients</h2><ul>{ITEMS}</ul><ul class="share"><li>Email</ul>',
    "class names": format_json_ld(RECIPE) + f'{FACTS}<ul class="recipe-Ingredients">{ITEMS}</ul>',
}


@pytest.mark.parametrize("page", PAGES)
def test_recipe_page_gives_one_dish_with_its_ingredients(scrape_html, page):
    assert [(dish.item_name, dish.ingredients) for dish in scrape_html(PAGES[page])] == [("Dal", INGREDIENTS)]


def test_site_scraper_reads_markup_that_has_no_structured_data(scrape_html):
    markup = """<link rel="canonical" href="https://www.watchwhatueat.com/dal"><h1>Dal</h1>""" + "".join(
        f'<div class="wprm-recipe-ingredient"><b class="wprm-recipe-ingredient-name">{name}</b></div>'
        for name in INGREDIENTS
    )
    assert [(dish.item_name, dish.ingredients) for dish in scrape_html(markup)] == [("Dal", INGREDIENTS)]


MEASURED = ["200 g lentils", "1 onion, sliced", "2 cups chicken stock"]
MEASURED_LIST = "<ul>" + "".join(f"<li>{item}</li>" for item in MEASURED) + "</ul>"


@pytest.mark.parametrize(
    "structured",
    [None, " ".join(MEASURED), [" ".join(MEASURED)], MEASURED[:2]],
    ids=["absent", "one string", "one item", "truncated"],
)
def test_visible_amounts_replace_deficient_structured_data(scrape_html, structured):
    script = format_json_ld(RECIPE | {"recipeIngredient": structured}) if structured else ""
    [dish] = scrape_html(f"{script}<h1>Dal</h1>{FACTS}{MEASURED_LIST}")
    assert (dish.item_name, dish.ingredients) == ("Dal", MEASURED)


def test_visible_item_missing_from_structured_data_is_unread(scrape_html):
    [dish] = scrape_html(f"{format_json_ld(FULL_RECIPE)}<h2>Ingredients</h2><ul>{ITEMS}<li>bacon</ul>")
    assert (dish.ingredients, dish.unread) == (INGREDIENTS, ("page text: bacon",))


def test_lists_of_page_titled_as_recipe_are_not_dishes(scrape_html):
    [dish] = scrape_html(f"<title>Dal Recipe | Blog</title><h1>Dal</h1>{FACTS}")
    assert (dish.item_name, dish.unread) == ("Dal", ("ingredients: unreadable",))


@pytest.mark.parametrize(
    "body",
    [
        "<ol><li>Mix 200 g of lentils<li>Then add about 50 ml of stock</ol>",
        format_json_ld([RECIPE, RECIPE | {"description": "Plain"}]),
    ],
)
def test_recipe_without_a_list_gives_one_dish_with_no_claim(scrape_html, body):
    [dish] = scrape_html(f"<h1>Dal</h1>{body}")
    assert (dish.item_name, dish.unread) == ("Dal", ("ingredients: unreadable",))


def test_unpriced_menu_with_serving_sizes_is_a_menu(scrape_html):
    dishes = scrape_html(
        "<h1>Lunch</h1><ul><li>Dal<p>1 cup</p><li>Rice<p>2 cups</p><li>Raita<p>50 g</p></ul>"
    )
    assert len(dishes) == 3


def test_priced_list_with_weights_is_a_menu(scrape_html):
    dishes = scrape_html(
        "<h1>Grill</h1><ul><li>200 g Rump £18<li>300 g Ribeye £24</ul><h2>Directions</h2><p>Turn left"
    )
    assert [dish.item_name for dish in dishes] == ["200 g Rump", "300 g Ribeye"]


@pytest.mark.parametrize("body", [FACTS, "<h2>Ingredients</h2><ul><li>Servings: 4</ul>"])
def test_recipe_with_unreadable_ingredients_gets_no_claim(scrape_html, body):
    diets = ["VeganDiet", "GlutenFreeDiet"]
    dishes = scrape_html(
        format_json_ld(RECIPE | {"name": "Vegan Dal Tadka", "suitableForDiet": diets}) + body
    )
    [prediction] = parse_predictions(load_model(None), dishes)
    assert dishes[0].unread == ("ingredients: unreadable",)
    assert not [label for label, answer in prediction.labels.items() if is_claim(label, answer.value)]


def test_menu_keeps_sections_and_add_ons(scrape_html):
    item = {"@type": "MenuItem", "name": "Korma", "menuAddOn": {"@type": "MenuItem", "name": "Fried egg"}}
    [dish] = scrape_html(format_json_ld({"@type": "MenuSection", "name": "Mutton", "hasMenuItem": [item]}))
    assert (dish.section, [option.name for option in dish.options]) == ("Mutton", ["Fried egg"])


def test_table_keeps_subheadings_and_allergens_by_the_page_legend(scrape_html):
    [dish] = scrape_html(
        """<table><tr><th>Dish<th>Allergens<tr><td colspan=2>Mutton<tr><td>Korma<td>7, Q</table>
        <ul><li>Q = Sesame</li></ul><p>Key: 7 Milk, 9 Celery</p>"""
    )
    assert (dish.section, set(dish.allergens)) == ("Mutton", {"dairy", "sesame"})
