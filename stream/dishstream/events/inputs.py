"""Input events, published by ingestion services and reviewers."""

import re
from dataclasses import field
from datetime import datetime
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
)
from pydantic.dataclasses import dataclass
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from dishstream import limits
from dishstream.events.labels import Labels, normalise_labels

DERIVED_ID_CHARS = 32
_CONFIG = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)
_LABELS_SCHEMA: dict[str, Any] = {
    "properties": {"ingredients": {"type": ["array", "string", "boolean"], "items": {"type": "string"}}}
}
_TRUNCATION_MARKER = re.compile(r"\. ?\.|…|\b(more|so on|and all)\W*$", re.IGNORECASE)

Id = Annotated[str, StringConstraints(max_length=limits.MAX_ID_CHARS)]
Text = Annotated[str, StringConstraints(max_length=limits.MAX_NAME_CHARS)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=limits.MAX_NAME_CHARS)]
Description = Annotated[str, StringConstraints(max_length=limits.MAX_DESCRIPTION_CHARS)]
Reference = Annotated[str, StringConstraints(max_length=limits.MAX_REFERENCE_CHARS)]
Source = Annotated[str, StringConstraints(max_length=limits.MAX_ID_CHARS)]
Ingredients = Annotated[list[Description], Field(max_length=limits.MAX_INGREDIENTS_PER_RECORD)]
Texts = Annotated[tuple[Description, ...], Field(max_length=limits.MAX_INGREDIENTS_PER_RECORD)]
IngredientName = Annotated[
    str,
    StringConstraints(min_length=1, max_length=limits.MAX_LABEL_CHARS),
    AfterValidator(lambda name: " ".join(name.lower().replace("_", " ").split())),
]


def derive_id(*parts: str) -> str:
    return xxh3_128_hexdigest("\x1f".join(parts).encode())


@dataclass(slots=True, config=_CONFIG)
class Option:
    """A size, variation or add-on of a dish."""

    name: Name


@dataclass(slots=True, config=_CONFIG)
class Dish:
    """One listing on a menu or a recipe site."""

    item_name: Name
    id: Id = ""
    ingredients: Ingredients = field(default_factory=list)
    ingredients_complete: bool = False
    description: Description = ""
    image: Reference = ""
    source: Source = ""
    labels: Annotated[Labels, BeforeValidator(normalise_labels), Field(json_schema_extra=_LABELS_SCHEMA)] = (
        field(default_factory=dict)
    )
    type: Annotated[Any, Field(exclude=True, description="Shorthand for labels.type.")] = None
    allergens: Annotated[Texts, Field(description="Allergens that the publisher declares.")] = ()
    may_contain: Annotated[Texts, Field(description="Allergens that the publisher declares as traces.")] = ()
    section: Annotated[Text, Field(description="The menu heading above the dish.")] = ""
    options: Annotated[tuple[Option, ...], Field(max_length=limits.MAX_INGREDIENTS_PER_RECORD)] = ()
    updated_at: Annotated[datetime | None, Field(description="The publisher's time of this record.")] = None
    unread: Annotated[Texts, Field(description="Fields that were not read, as `name: text`.")] = ()
    provisional_marks: Annotated[
        Texts, Field(description="Marks that were given their usual meaning. A later legend redefines them.")
    ] = ()
    ingredient_labels: Annotated[
        tuple[IngredientName, ...],
        Field(
            max_length=limits.MAX_INGREDIENTS_PER_RECORD,
            validation_alias=AliasChoices("ingredient_labels", AliasPath("labels", "ingredients")),
            description="The list under labels.ingredients, which is learned with the dish's photo.",
        ),
        # Any other value of labels.ingredients is an ordinary label.
        BeforeValidator(lambda names: names if isinstance(names, list | tuple) else ()),
    ] = ()

    def __post_init__(self) -> None:
        if self.type is not None:
            for name, value in normalise_labels({"type": self.type}).items():
                if self.labels.setdefault(name, value) != value:
                    raise ValueError(f"type {value!r} conflicts with labels.type {self.labels[name]!r}")
            self.type = None
        if not self.id:
            self.id = derive_id(self.source, self.item_name, self.description, *self.ingredients)

    def has_truncated_ingredients(self) -> bool:
        """Whether an ingredient contains an ellipsis or similar, which overrides `ingredients_complete`."""
        return any(map(_TRUNCATION_MARKER.search, self.ingredients))

    def compute_recipe_digest(self) -> int:
        """Hash the name and ingredients, ignoring case and order. A correction expires when this changes."""
        parts = [self.item_name.casefold(), *sorted(item.casefold() for item in self.ingredients)]
        return xxh3_64_intdigest("\x1f".join(parts).encode())


@dataclass(slots=True, config=_CONFIG)
class PhotoLabels:
    ingredients: Annotated[list[IngredientName], Field(max_length=limits.MAX_INGREDIENTS_PER_RECORD)] = field(
        default_factory=list
    )


@dataclass(slots=True, config=_CONFIG)
class Photo:
    """A reference to one photo. The text worker sets `dish` and `veg` when it forwards a dish's photo."""

    image: Annotated[Reference, StringConstraints(min_length=1)]
    id: Id = ""
    source: Source = ""
    labels: PhotoLabels = field(default_factory=PhotoLabels)
    dish: Dish | None = None
    veg: Annotated[bool, Field(description="The dish is listed or predicted to be free of meat.")] = False

    def __post_init__(self) -> None:
        if self.dish and self.dish.ingredient_labels and not self.labels.ingredients:
            self.labels = PhotoLabels(list(self.dish.ingredient_labels))
        if not self.id:
            self.id = derive_id(self.source, self.image)


@dataclass(slots=True, config=_CONFIG)
class NewIngredient:
    """Adds an ingredient by name, without example photos. Published to `images`."""

    ingredient: IngredientName
    source: Source = ""
