"""Recognition of column headings by their common spellings."""

import re
from difflib import get_close_matches
from enum import StrEnum, auto
from functools import lru_cache
from typing import NamedTuple

from dishstream.events.labels import BUILT_IN_LABELS, NON_VEG, VEG, LabelValue
from dishstream.events.normalisation.spelling import normalise_heading as normalise_heading
from dishstream.events.normalisation.spelling import parse_spellings
from dishstream.events.normalisation.vocabulary import ALLERGEN_BY_SPELLING, MEAT_BY_SPELLING, UNSPECIFIED_NUT

# Prefix of the columns that `predict --output` adds. They are never read, so a prediction cannot be learned
# as a label.
PREDICTION_PREFIX = "predicted_"

_ANNOTATION = re.compile(r"(?<=\S)\s*[(\[].*?[)\]]")


# Spellings of each field, most specific first: if `Dish Name` is present, `Name` is not the dish's name.
_RANKED_FIELD_SPELLINGS = {
    "item_name": (
        "item name",
        "dish name, name of dish, name of the dish, menu item, menu item name, food item, food name, "
        "recipe name, recipe title, product name, meal name, item title, dish title",
        "name, dish, item, names, dishes, items",
        "title, food, recipe, product, meal, gericht, plat, plato, piatto, prato, nom, nombre, nome, naam",
        "name en, title en, english name, name english, display name, meal title, food title",
    ),
    "id": ("id", "item id, dish id, recipe id, product id, menu item id, photo id, image id", "sku"),
    "image": (
        "image",
        "image url, image path, image file, image link, photo, photo url, photo path, photo file, "
        "photo link, picture, picture url, img, img url",
    ),
    "source": ("source",),
    "ingredients_complete": ("ingredients complete",),
    "description": (
        "description, descriptions, desc, details, summary, about, item description, dish description, "
        "short description, long description, menu description, product description, recipe description, "
        "beschreibung, descripcion, descrizione, descricao, omschrijving, "
        # These columns describe a dish's contents, so meat or an allergen in them must withhold a claim.
        "protein, main protein, meat, filling, fillings, stuffing, topping, toppings, sauce, base, stock, "
        "side, sides, served with, variant, variation, option, options, add-on, add-ons, extras, notes, "
        "allergen, allergens, allergen info, allergy info, allergy advice, contains, may contain, traces",
    ),
}
_FIELD_BY_SPELLING = {
    spelling: (name, rank)
    for name, ranked in _RANKED_FIELD_SPELLINGS.items()
    for rank, spellings in enumerate(ranked)
    for spelling in parse_spellings(spellings)
}
_INGREDIENT_HEADINGS = parse_spellings(
    "contents, components, composition, made with, made of, ingr, ingrs, ings, ingred, ingreds, zutaten, "
    "ingredienser, składniki, malzemeler, bahan, состав, ингредиенты, सामग्री, 材料, 原材料, 配料, 食材, 재료"
)
_INGREDIENT_METADATA = re.compile("count$|^(number|num|no|n)(of)?ingred|cost|price|ids?$")
_PHOTO_FILE_HEADINGS = parse_spellings("file, file name, path, file path, url")
_TYPE_HEADINGS = parse_spellings("type, labels type")
_CANDIDATE_TYPE_HEADINGS = parse_spellings(
    "veg/non-veg, non-veg/veg, veg or non-veg, vegetarian/non-vegetarian, food type, dish type, item type, "
    "veg type, diet, diet type, dietary, dietary type, food preference, category, class, label, labels, "
    "veg, is veg, non-veg, is non-veg, vegetarian"
)
_SECTION_HEADINGS = parse_spellings(
    "type, food type, dish type, item type, category, subcategory, menu category, section, menu section"
)
_YES_IS_VEG_BY_HEADING = {"veg": True, "isveg": True, "nonveg": False, "isnonveg": False}
_LABEL_BY_SPELLING = {
    prefix + normalise_heading(name) + plural: name
    for name in BUILT_IN_LABELS[1:]
    for prefix in ("", "is", "has", "contains", "labels")
    for plural in ("", "s")
}


class Role(StrEnum):
    """How the cells of a column are read, for a column that is not copied to a field."""

    ALLERGENS = auto()
    MAY_CONTAIN = auto()
    FREE_FROM = auto()
    DESCRIPTION = auto()
    # The ingredients of one step of a recipe.
    INGREDIENTS = auto()
    SECTION = auto()
    # A `type` value, or else a section.
    CATEGORY = auto()
    # A `type` value, or else dietary tags.
    DIET = auto()
    TAGS = auto()
    # Yes or no for the allergen or diet that the heading names.
    FLAG = auto()
    # Yes or no for the mark that is the heading, such as `V`.
    MARK = auto()
    OPTIONS = auto()
    VARIATION = auto()
    # The price of the size that is the heading.
    SIZE = auto()
    # Yes or no for the set of add-ons that the heading names.
    OPTION_FLAG = auto()
    UPDATED_AT = auto()
    # The `unread` field of an event.
    EVENT_UNREAD = auto()
    PROVISIONAL_MARKS = auto()
    # Unread, and its numbers say nothing about food.
    METADATA = auto()
    UNREAD = auto()
    IGNORE = auto()


class Flag(NamedTuple):
    """What a yes/no heading denotes. `is_inverted` is for `Gluten Free` and `Non-Veg`."""

    label: str
    is_inverted: bool = False
    is_trace: bool = False

    @property
    def is_warning_when_set(self) -> bool:
        return (self.label in _DIET_LABELS) == self.is_inverted

    def get_label(self, is_set: bool) -> tuple[str, LabelValue]:
        value = is_set != self.is_inverted
        if self.label == "type":
            return "type", VEG if value else NON_VEG
        return "tree_nut" if self.label == UNSPECIFIED_NUT else self.label, value


_DIET_LABELS = ("type", "vegetarian", "vegan", "pescatarian", "jain")
_CONTENT_BY_SPELLING = {
    **{normalise_heading(name): name for name in BUILT_IN_LABELS if name not in _DIET_LABELS},
    # The absence of one source, such as almond or lactose, does not show that the allergen is absent.
    **{
        spelling: name
        for spelling, name in ALLERGEN_BY_SPELLING.items()
        if not re.match(
            "la[ck]tose|shrimp|prawn|crab|spelt|barley|rye|almond|hazel|wal|cashew|pecan|pista|maca|brazil|"
            "mandel|hasel|gerste|roggen|dinkel|celeriac|えび|かに|くるみ",
            spelling,
        )
    },
}
_FLAG_BY_SPELLING = {
    **{
        f"{prefix}{spelling}{suffix}": Flag(name, is_inverted, is_trace)
        for spelling, name in _CONTENT_BY_SPELLING.items()
        for prefixes, suffixes, is_inverted, is_trace in (
            (("", "has", "contains", "allergen", "allergens", "custom"), ("",), False, False),
            (("", "is"), ("free",), True, False),
            (("freefrom", "no", "without"), ("",), True, False),
            (("maycontain", "tracesof", "traces"), ("",), False, True),
        )
        for prefix in prefixes
        for suffix in suffixes
    },
    **{
        f"{prefix}{name}{suffix}": Flag(name)
        for name in _DIET_LABELS[1:]
        if name in BUILT_IN_LABELS
        for prefix in ("", "is", "suitablefor")
        for suffix in ("", "s", "friendly")
    },
    **{spelling: Flag("type", not yes_is_veg) for spelling, yes_is_veg in _YES_IS_VEG_BY_HEADING.items()},
}
SIZE_SPELLINGS = parse_spellings(
    "small, medium, large, regular, half, full, quarter, single, double, family, mini, extra large, "
    "half plate, full plate, half portion, full portion, cup, bowl, glass, bottle, klein, groß"
)
_MEASURED_SIZE = re.compile(r"""\d+ ?(?:["”″]|''|in|inch|cm|ml|cl|oz|pcs|pieces)""", re.IGNORECASE)
# A publisher's code, such as N. "SL" and "SN" head serial numbers.
_CODE = re.compile(r"(?!S[LN])[A-Z]{1,2}|n")
# The first pattern that matches a whole normalised heading gives its role.
_ROLE_PATTERNS = [
    (role, re.compile(pattern))
    for role, pattern in (
        (Role.EVENT_UNREAD, "unread"),
        (Role.PROVISIONAL_MARKS, "provisionalmarks"),
        (Role.FREE_FROM, ".*(freefrom|freeof|allerg.*free|without|doesnotcontain|excluded?).*|noallerg.*"),
        (Role.MAY_CONTAIN, "(allergens?)?(maycontain|traces?|spuren|crosscontam).*"),
        (Role.TAGS, ".*diet.*allerg.*|.*allerg.*diet.*"),
        (Role.ALLERGENS, ".*(allerg|alerg).*|contains"),
        (Role.DIET, "diets?(type)?|foodpreference|label|class|.*veg(classifier|type|status|indicator)"),
        (Role.DIET, "(non)?veg(etarian)?(or)?(non)?veg(etarian)?"),
        (Role.TAGS, "diet.*|tags?|labels|marks|badges|icons|symbols|codes|key|suitablefor(diets?)?"),
        (Role.TAGS, "classifiers|kennzeichnung(en)?|zusatzstoffe|additives"),
        (Role.MARK, "v|vg|ve|gf|df|nv"),
        (Role.CATEGORY, "(food|dish|item)?type|(menu|sub|item|product)?categor(y|ies)(name)?|kategorie"),
        (Role.SECTION, "(menu|sub)?(section|heading)(name|title)?|menugroup|course"),
        (Role.VARIATION, "(item)?(variation|variant|size|portion|choice)s?(name|title|groups?|v2)?|option"),
        (Role.VARIATION, "option(name|[0-9]value|value[0-9]?)|choiceof.*"),
        (
            Role.OPTIONS,
            "(optional)?(options|addons?|extras)|optionaltoppings|extratoppings|customi[sz]ations?",
        ),
        (Role.OPTIONS, "(modifier|addon|option)s?(groups?|sets?|lists?)?"),
        (Role.OPTION_FLAG, "modifierset.+"),
        (Role.UPDATED_AT, "(date|last)?(updated|modified)(at|on|date)?"),
    )
]
_FOOD_WORDS = {*MEAT_BY_SPELLING, *ALLERGEN_BY_SPELLING, "alcohol", "alkohol", "alcool", "abv"}
_METADATA = re.compile(
    "price|cost|preis|prix|mrp|currency|tax|vat|url|link|slug|time|date|created|rating|count$|quantity|qty|"
    "calor|kcal|nutri|weight|serv(es|ings)|^(is)?(in|outof)?stock|available|active|order|position|rank|version|token|sku|"
    "^no$|^s?r?no$|(?<!squ)ids?$"
)


def _normalise_without_annotation(heading: str) -> str:
    """Normalise `heading` without its bracketed annotation, as in `Name (required)`."""
    return normalise_heading(_ANNOTATION.sub("", heading))


@lru_cache(maxsize=4096)
def match_field(heading: str) -> tuple[str, int] | None:
    """Return the field that `heading` denotes and the rank of its spelling (0 is best), or None."""
    normalised = _normalise_without_annotation(heading)
    if is_prediction_column(heading):
        return None
    if normalised in _FIELD_BY_SPELLING:
        return _FIELD_BY_SPELLING[normalised]
    if _INGREDIENT_METADATA.search(normalised):
        return None
    # Ignoring an ingredients column could classify a meat dish as veg, so misspellings also match.
    if (
        "ingredi" in normalised
        or normalised in _INGREDIENT_HEADINGS
        or get_close_matches(normalised, ["ingredients"], cutoff=0.8)
    ):
        return "ingredients", 0
    if get_close_matches(normalised, ["description"], cutoff=0.85):
        return "description", 0
    return None


@lru_cache(maxsize=4096)
def match_flag(heading: str) -> Flag | None:
    return _FLAG_BY_SPELLING.get(normalise_heading(heading)) or (
        # An annotation can change the meaning: "Nuts (free)", "Vegan (on request)".
        None
        if re.search("free|trace|may|option|request", "".join(_ANNOTATION.findall(heading)), re.IGNORECASE)
        else _FLAG_BY_SPELLING.get(_normalise_without_annotation(heading))
    )


@lru_cache(maxsize=4096)
def match_role(heading: str) -> Role:
    """Return the role that `heading` denotes. It is `UNREAD` or `METADATA` for an unknown heading."""
    normalised = _normalise_without_annotation(heading)
    if match_flag(heading):
        return Role.FLAG
    if re.sub("^price|price$", "", normalised) in SIZE_SPELLINGS or _MEASURED_SIZE.fullmatch(heading.strip()):
        return Role.SIZE
    # "Ingredients and allergens" is a list of ingredients.
    roles = (
        role
        for role, pattern in _ROLE_PATTERNS
        if "ingredi" not in normalised and pattern.fullmatch(normalised)
    )
    if is_metadata(heading):
        return next(roles, Role.METADATA)
    return next(roles, Role.MARK if _CODE.fullmatch(heading.strip()) else Role.UNREAD)


def match_nested_role(parent_role: Role, parent_heading: str, key: str) -> Role:
    """Return the role of `key` in an object under `parent_heading`."""
    role = match_role(key)
    if (
        parent_role is Role.METADATA
        and role in (Role.ALLERGENS, Role.MAY_CONTAIN)
        and "nutri" in parent_heading.lower()
    ):
        return role
    if parent_role in (Role.METADATA, Role.FREE_FROM, Role.MAY_CONTAIN):
        return parent_role
    is_step = re.search("step|instruction|direction|method|section|part", parent_heading, re.IGNORECASE)
    if is_step and (match_field(key) or ("",))[0] == "ingredients":
        return Role.INGREDIENTS
    # Only an object about the dish itself can declare; one about its restaurant or a related dish cannot.
    if parent_role is Role.UNREAD and not re.search(
        "attribute|info|detail|classif|propert|flags|meta|data|spec", normalise_heading(parent_heading)
    ):
        return Role.METADATA if role is Role.METADATA else Role.UNREAD
    if role in (Role.UNREAD, Role.METADATA) and (match_field(key) or ("",))[0] in (
        "ingredients",
        "description",
    ):
        return Role.DESCRIPTION
    return role


def is_metadata(heading: str) -> bool:
    """`Chicken price` is not metadata: a number under it shows that the dish is served with chicken."""
    return bool(_METADATA.search(normalise_heading(heading))) and not names_food(heading)


def names_food(heading: str) -> bool:
    """Whether a word of `heading` is a meat, an allergen or alcohol."""
    return not _FOOD_WORDS.isdisjoint(re.findall("[a-z]+", heading.lower()))


def may_contain_options(key: str) -> bool:
    """Whether a list or object under `key`, in a group of options, may hold the options themselves."""
    field = (match_field(key) or ("",))[0]
    role = match_role(key)
    return role in (Role.OPTIONS, Role.VARIATION) or (role is Role.UNREAD and field in ("", "item_name"))


def match_label(heading: str) -> str | None:
    """Return the built-in boolean label, or the label of a heading such as `labels.cuisine`, or None."""
    name = _LABEL_BY_SPELLING.get(_normalise_without_annotation(heading))
    if name is None and heading.startswith("labels.") and not is_type(heading):
        return heading.removeprefix("labels.") or None
    return name


def is_prediction_column(heading: str) -> bool:
    return heading.startswith(PREDICTION_PREFIX)


def is_type(heading: str) -> bool:
    return _normalise_without_annotation(heading) in _TYPE_HEADINGS


def may_be_type(heading: str) -> bool:
    return is_type(heading) or _normalise_without_annotation(heading) in _CANDIDATE_TYPE_HEADINGS


def is_section(heading: str) -> bool:
    return _normalise_without_annotation(heading) in _SECTION_HEADINGS


def infer_yes_is_veg(heading: str) -> bool | None:
    """Return True for a heading such as `is_veg`, False for `non-veg`, and None if it implies neither."""
    return _YES_IS_VEG_BY_HEADING.get(_normalise_without_annotation(heading))


def may_be_photo_file(heading: str) -> bool:
    return _normalise_without_annotation(heading) in _PHOTO_FILE_HEADINGS
