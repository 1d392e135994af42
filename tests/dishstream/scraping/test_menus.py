"""Restaurant menu pages without structured data, and recipe text outside the ingredient list."""

import json


def test_priced_cards_are_dishes_under_their_section(scrape_html):
    dishes = scrape_html(
        "<h1>Cafe</h1><section><h2>Lamb</h2>"
        "<div><h3>Korma</h3><p>cream, onion</p><span>£9.50</span></div>"
        "<div><h3>Saag</h3><ul><li>spinach</li></ul><p>9,00 €</p></div></section>"
    )
    assert [(dish.item_name, dish.description, dish.section) for dish in dishes] == [
        ("Korma", "cream, onion", "Lamb"),
        ("Saag", "spinach", "Lamb"),
    ]


def test_menu_with_ingredient_line_under_each_dish_is_not_one_recipe(scrape_html):
    names = ["Korma", "Saag", "Dal"]
    cards = (f"<div><h3>{name}</h3><p>Ingredients: ghee</p><p>Serves one, £9</p></div>" for name in names)
    assert [dish.item_name for dish in scrape_html("<h1>Cafe</h1>" + "".join(cards))] == names


def test_list_under_priced_item_is_its_description(scrape_html):
    [dish] = scrape_html("<ul><li>Dal £4<ul><li>contains ghee</li></ul></li></ul>")
    assert (dish.item_name, dish.description) == ("Dal", "contains ghee")


def test_icons_superscripts_and_general_notes_reach_dish(scrape_html):
    [dish] = scrape_html(
        '<table><tr><th>Dish<th>Price<tr><td>Chips<sup>7</sup> <img alt="Contains peanuts"><td>3</table>'
        "<footer><p>All sides are fried in lard.</p><p>7 = Milk</p></footer>"
    )
    assert (dish.item_name, dish.allergens) == ("Chips", ("dairy",))
    assert dish.unread == ("note: All sides are fried in lard.", "icon text: Contains peanuts")


def test_component_heading_continues_ingredients(scrape_html):
    [dish] = scrape_html(
        "<h1>Beans</h1><h2>Ingredients</h2><ul><li>beans</ul><h2>For the topping</h2><ul><li>bacon</ul>"
        "<h2>Method</h2><ol><li>Boil</ol>"
    )
    assert dish.ingredients == ["beans", "bacon"]
    assert dish.unread == ("instructions: Boil",)


def test_recipe_instructions_are_unread(scrape_html):
    steps = [{"@type": "HowToStep", "text": "Boil in chicken stock."}]
    recipe = {"@type": "Recipe", "name": "Rice", "recipeIngredient": ["rice"], "recipeInstructions": steps}
    [dish] = scrape_html(f'<script type="application/ld+json">{json.dumps(recipe)}</script>')
    assert dish.unread == ("instructions: Boil in chicken stock.",)
