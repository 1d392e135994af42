"""Menu lines in European languages. The lines and their expected results are model-labelled."""

import pytest

from dishstream.events.inputs import Dish
from tests.support.lexicon import evaluate_claim

MEATLESS_LINES = [
    "Gnocchi mit geschmolzenen Kirschtomaten und Babyspinat",
    "Klimateller: Linsendal mit Naanbrot",
    "Reibeplätzchen mit Apfelkompott",
    "Salzburger Nockerl",
    "Compote pomme-banane allégée en sucres",
    "Lasagnes aux légumes du soleil",
    "Tomme grise",
    "Accras de légumes",
    "Tofu com broa e batatinhas alouradas",
    "Moqueca de banana da terra",
    "Gelatina vegetal",
    "Salsicha vegetal com arroz",
    "Vegi-Burger mit Käse",
    "Alubias pintas con arroz",
    "Zucchine ai ferri",
    "Wit broodje met kaas en wintergroenen",
    "Lämpimiä uunijuureksia",
    "Surówka z białej kapusty",
]
MEAT_OR_FISH_LINES = [
    "Blaue Zipfel",
    "Hamburger Pannfisch",
    "Pizza Speciale",
    "Tortellini alla Panna",
    "Wildererpfanne",
    "Omelette paysanne",
    "Pommes de terre à la landaise",
    "Rôti froid mayonnaise",
    "Massa à lavradeira",
    "Paleta assada",
    "X-Egg",
    "Coração grelhado",
    "Feijoada sem carne de porco",
    "Patatas a la riojana",
    "Penne alla boscaiola",
]
DAIRY_OR_EGG_LINES = [
    "Kartoffel-Lauch-Auflauf",
    "Gemüsewähe",
    "Poire Belle-Hélène",
    "Parmentier de lentilles",
    "Empadão de soja",
    "Suflê de chuchu",
    "Sformato di zucchine",
    "Potatismos",
]


@pytest.mark.parametrize("line", MEATLESS_LINES)
def test_meatless_line_allows_vegetarian(line):
    result = evaluate_claim(Dish(line), "vegetarian")
    assert result.allowed
    assert result.logit > 0


@pytest.mark.parametrize("line", MEAT_OR_FISH_LINES)
def test_implied_meat_or_fish_opposes_vegetarian(line):
    result = evaluate_claim(Dish(line), "vegetarian")
    assert result.logit < 0
    assert not result.confirmed


@pytest.mark.parametrize("line", DAIRY_OR_EGG_LINES)
def test_implied_dairy_or_egg_opposes_only_vegan(line):
    assert evaluate_claim(Dish(line), "vegetarian").logit > 0
    assert evaluate_claim(Dish(line), "vegan").logit < evaluate_claim(Dish("Gemüsesuppe"), "vegan").logit


@pytest.mark.parametrize("line", ["Vegane Cremesuppe", "Kokosmilchreis", "Iogurte de soja", "Lait d'avoine"])
def test_plant_based_dairy_alternative_does_not_block_vegan(line):
    assert not evaluate_claim(Dish(line), "vegan").blocked
