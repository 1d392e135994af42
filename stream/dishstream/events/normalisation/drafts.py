"""A draft collects the details of one record from its cells, until the dish has been validated."""

from typing import Any

from dishstream import limits
from dishstream.events.inputs import Dish, Option
from dishstream.events.normalisation.resolution import fit_texts, merge_label
from dishstream.events.normalisation.times import INVALID_TIME_ENTRY

# (field, value) pairs, as `read_cell` yields them.
Draft = list[tuple[str, Any]]
SECTION_SEPARATOR = " / "


def apply_draft(dish: Dish, draft: Draft) -> list[str]:
    """Add `draft` to `dish`, and return its dietary tags. Text that exceeds a limit goes to `unread`."""
    values: dict[str, list[Any]] = {}
    for field, value in draft:
        values.setdefault(field, []).append(value)
    unread = values.pop("unread", [])
    for field, items in values.items():
        if field in ("allergens", "may_contain", "provisional_marks"):
            setattr(dish, field, fit_texts([*getattr(dish, field), *items]))
        elif field in ("description", "section"):
            is_section = field == "section"
            texts = dict.fromkeys(filter(None, [getattr(dish, field), *items]))
            text = (SECTION_SEPARATOR if is_section else "\n").join(texts)
            if len(text) <= (limits.MAX_NAME_CHARS if is_section else limits.MAX_DESCRIPTION_CHARS):
                setattr(dish, field, text)
            else:
                unread += [f"{field}: {item}" for item in items]
        elif field == "ingredients":
            fits = len(dish.ingredients) + len(items) <= limits.MAX_INGREDIENTS_PER_RECORD
            if fits and max(map(len, items)) <= limits.MAX_NAME_CHARS:
                dish.ingredients += items
            else:
                unread += [f"ingredients: {item}" for item in items]
        elif field == "options":
            names = list(
                dict.fromkeys(filter(None, (item[: limits.MAX_NAME_CHARS].strip() for item in items)))
            )
            dish.options += tuple(map(Option, names[: limits.MAX_INGREDIENTS_PER_RECORD]))
            unread += [f"options: {name}" for name in names[limits.MAX_INGREDIENTS_PER_RECORD :]]
        elif field == "labels":
            for label, value in items:
                merge_label(dish.labels, label, value)
        elif field == "updated_at":
            dish.updated_at = items[0]
    if "invalid_time" in values and dish.updated_at is None:
        unread.append(INVALID_TIME_ENTRY)
    if unread:
        dish.unread = fit_texts([*dish.unread, *unread])
    return values.get("tags", [])
