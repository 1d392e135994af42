import pytest

from tests.support.files import write_file
from tests.support.website import format_json_ld

CANONICAL_LINK = '<link rel="canonical" href="https://menus.example/goa/">'


RECIPES = {
    "json-ld": format_json_ld(
        {
            "@context": "https://schema.org",
            "@graph": [
                {"@type": "BreadcrumbList", "itemListElement": [{"@type": "ListItem", "name": "Home"}]},
                {"@type": "ImageObject", "@id": "#photo", "url": "dal.jpg"},
                {
                    "@type": ["Recipe", "NewsArticle"],
                    "name": "Dal &amp; Rice",
                    "description": "<p>Plain food</p>",
                    "image": {"@id": "#photo"},
                    "author": {"@type": "Person", "name": "The kitchen"},
                    "recipeIngredient": ["lentils", "rice"],
                    "suitableForDiet": ["https://schema.org/VegetarianDiet", "https://schema.org/HalalDiet"],
                },
            ],
        }
    ),
    "microdata": """<div itemscope itemtype="http://schema.org/Recipe"><h1 itemprop="name">Dal &amp; Rice</h1>
        <p itemprop="author" itemscope itemtype="http://schema.org/Person"><b itemprop="name">Cook</b></p>
        <img itemprop="image" src="dal.jpg"><p itemprop="description">Plain food</p>
        <link itemprop="suitableForDiet" href="http://schema.org/VegetarianDiet">
        <ul><li itemprop="recipeIngredient">lentils<li itemprop="recipeIngredient">rice</ul></div>""",
    "rdfa": """<div vocab="https://schema.org/" typeof="Recipe"><h1 property="name">Dal &amp; Rice</h1>
        <img property="image" src="dal.jpg"><p property="description">Plain food</p>
        <link property="suitableForDiet" href="https://schema.org/VegetarianDiet">
        <ul><li property="recipeIngredient">lentils</li><li property="recipeIngredient">rice</li></ul>
        </div>""",
}


@pytest.mark.parametrize("syntax", RECIPES)
def test_recipe_is_extracted_from_each_syntax(scrape_html, syntax):
    [dish] = scrape_html(
        f"<html><head>{CANONICAL_LINK}</head><body>{RECIPES[syntax]}<ul><li>Other Recipe</ul></body></html>"
    )
    assert (dish.item_name, dish.description, dish.ingredients) == (
        "Dal & Rice",
        "Plain food",
        ["lentils", "rice"],
    )
    assert (dish.image, dish.source) == ("https://menus.example/goa/dal.jpg", "menus.example")
    # A vegetarian dish may contain egg, and a scraped ingredient list may be incomplete.
    assert (dish.labels, dish.ingredients_complete) == ({"vegetarian": True}, False)


def test_menu_yields_items_but_not_sections_or_add_ons(scrape_html):
    def build_menu_item(name, **fields):
        return {"@type": "MenuItem", "name": name, **fields}

    sections = [
        {
            "name": "Mains",
            "hasMenuItem": [
                build_menu_item("Korma", description="lamb", menuAddOn=build_menu_item("Extra Egg"))
            ],
        },
        {
            "name": "Plants",
            "hasMenuItem": build_menu_item("Korma", suitableForDiet=["VeganDiet", "GlutenFreeDiet"]),
        },
        {"name": "Popular", "hasMenuSection": {"hasMenuItem": build_menu_item("Korma", description="lamb")}},
    ]
    lamb, vegan = scrape_html(
        format_json_ld({"@type": "Restaurant", "name": "Goa", "hasMenu": {"hasMenuSection": sections}})
    )
    assert (lamb.labels, vegan.labels) == (
        {},
        {"vegan": True, "vegetarian": True, "type": "veg", "gluten": False},
    )
    assert lamb.id != vegan.id


def test_dish_id_is_stable_when_description_changes(scrape_html):
    [old], [new] = (
        scrape_html(format_json_ld({"@type": "Recipe", "name": "Dal", "description": text})) for text in "ab"
    )
    assert old.id == new.id


def test_invalid_data_is_reported_and_extraction_continues(scrape_html):
    invalid_block = '<script type="application/ld+json">{"@type": "Recipe", </script>'
    recipes = [{"@type": "Recipe", "name": name} for name in ("x" * 2_000, "Dal")]
    errors = []
    assert [dish.item_name for dish in scrape_html(invalid_block + format_json_ld(recipes), errors)] == [
        "Dal"
    ]
    assert len(errors) == 2


ARTICLE = """<html><body class="skin-vector"><nav><ul><li><a href="/wiki/Main_Page">Main page</a></ul></nav>
<div id="mw-content-text"><div class="hatnote"><ul><li>For others, see here</ul></div>
<table class="sidebar"><tr><td><ul><li><a href="/wiki/Chutney">Chutney</a></ul></table>
<div id="toc"><ul><li><a href="#South">1 South</a></ul></div>
<div class="mw-heading"><h2>South<span class="mw-editsection">[edit]</span></h2></div>
<ul>
<li><a href="/wiki/Appam">Appam</a> – a rice pancake<sup class="reference">[1]</sup>
<li><a href="/wiki/Chicken">Chicken</a> 65
<li><a href="/wiki/Dosa">Dosa</a>: a crêpe<ul><li>Masala dosa (with potato)</ul>
<li><a href="/wiki/Kerala">Kerala</a><ul><li><a href="/wiki/Puttu">Puttu</a></ul>
<li><a href="/wiki/Tamil_cuisine">Tamil cuisine</a>
<li><a href="/wiki/List_of_snacks">Snacks</a>
<li><a href="/wiki/Category:Curries">Curries</a>
<li><a href="/wiki/Veganism">Veganism</a><li>Citric acid<li><a href="#top">Back up</a>
</ul>
<dl><dt>Upma<dd>Semolina porridge</dl>
<h2>See also</h2><ul><li><a href="/wiki/Tiffin">Tiffin</a></ul><h3>More</h3><ul><li>Thali</ul>
<h2>Sweets</h2><ul><li>Payasam</ul>
<div role="navigation" class="navbox"><ul><li>Biryani</ul></div></div>
<div id="catlinks"><ul><li>Indian food</ul></div><footer><ul><li>Privacy policy</ul></footer></body></html>"""


def test_list_extraction_excludes_navigation_and_categories(scrape_html):
    assert [(dish.item_name, dish.description) for dish in scrape_html(ARTICLE)] == [
        ("Appam", "a rice pancake"),
        ("Chicken 65", ""),
        ("Dosa", "a crêpe"),
        ("Masala dosa", "(with potato)"),
        ("Puttu", ""),
        ("Upma", "Semolina porridge"),
        ("Payasam", ""),
    ]


TABLES = """<table class="wikitable">
<tr><th>Region<th>Name<th>Image<th>Main ingredients<th>Vegetarian/<br>Non-Vegetarian
<tr><td colspan=5>Coast
<tr><td rowspan=2><img src="//img.example/flag.png" width=20>Goa<th>Vindaloo<br><small>vindalho</small>
    <td><img src="//img.example/120.jpg" srcset="//img.example/180.jpg 1.5x, //img.example/240.jpg 2x">
    <td><ul><li>pork<li>vinegar, chilli</ul><td>Non-Vegetarian
<tr><td>Sanna<td><td>rice<td>Vegetarian
<tr><td>Assam<td>Momo<td><td><td>Vegetarian/Non-Vegetarian</table>
<table><tr><th>Year<th>Harvest<tr><td>1990<td>Rice</table>
<table><tr><th>Dish<th>Type<th>Notes<tr><td>Quiche<td>Vegetarian<td>With egg</table>"""


def test_table_extraction_yields_fields_and_only_unambiguous_labels(scrape_html):
    assert [
        (dish.item_name, dish.image, dish.ingredients, dish.description, dish.labels)
        for dish in scrape_html(TABLES)
    ] == [
        ("Vindaloo", "https://img.example/240.jpg", ["pork", "vinegar", "chilli"], "", {"type": "non_veg"}),
        ("Sanna", "", ["rice"], "", {"type": "veg"}),
        ("Momo", "", [], "", {}),
        ("Quiche", "", [], "With egg", {}),
    ]


@pytest.mark.parametrize(
    ("declared", "encoding"), [("", "utf-8"), ('<meta charset="windows-1251">', "cp1251")]
)
def test_page_encoding_is_detected(scrape_html, declared, encoding):
    assert scrape_html(f"{declared}<ul><li>Борщ</ul>", encoding=encoding)[0].item_name == "Борщ"


def test_saved_page_images_are_restricted_to_asset_directory(scrape_html, tmp_path):
    (tmp_path / "menu_files").mkdir()
    page_asset, private_file = (
        write_file(tmp_path / "menu_files/a b.jpg", b""),
        write_file(tmp_path / "private.jpg", b""),
    )
    (tmp_path / "menu_files/link.jpg").symlink_to(private_file)
    rejected_references = [
        "private.jpg",
        str(private_file),
        private_file.as_uri(),
        "menu_files/../private.jpg",
        "menu_files/link.jpg",
    ]
    recipes = [
        {"@type": "Recipe", "name": f"Dal {index}", "image": image}
        for index, image in enumerate(["menu_files/a%20b.jpg", *rejected_references])
    ]
    assert [dish.image for dish in scrape_html(format_json_ld(recipes))] == [
        str(page_asset),
        *[""] * len(rejected_references),
    ]
