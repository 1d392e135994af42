"""Maps columns to fields and labels, and raises an error if the mapping is ambiguous."""

import re
from collections.abc import Sequence

from dishstream.events.labels import NON_VEG, RULE_LABELS, VEG
from dishstream.events.normalisation import headings
from dishstream.events.normalisation.cells import MISSING_VALUES, Cells, format_cell
from dishstream.events.normalisation.column_mapping import (
    ColumnMapping,
    ColumnMappingError,
    format_missing_name_message,
    format_names,
)
from dishstream.events.normalisation.column_values import (
    FALSE_VALUES,
    TRUE_VALUES,
    check_categorical,
    count_valid_labels,
    is_boolean_coded,
    looks_like_ingredients,
)
from dishstream.events.normalisation.headings import Role
from dishstream.events.normalisation.options import CORRECTION_COLUMNS, MappingOptions

SAMPLE_ROW_COUNT = 200
ROLE_BY_FIELD = {
    "allergens": Role.ALLERGENS,
    "may_contain": Role.MAY_CONTAIN,
    "section": Role.SECTION,
    "options": Role.OPTIONS,
    "variation": Role.VARIATION,
    "tags": Role.TAGS,
    "updated_at": Role.UPDATED_AT,
    "ignore": Role.IGNORE,
}
_MERGED_FIELDS = ("ingredients", "description")


def match_correction_column(heading: str) -> str | None:
    spelling = headings.normalise_heading(heading)
    return next((name for name in CORRECTION_COLUMNS if name.replace("_", "") == spelling), None)


def map_columns(
    header: Sequence[str], rows: Sequence[Cells], options: MappingOptions, *, sparse: bool
) -> ColumnMapping:
    """Infer the column mapping from `header` and a sample of `rows`. Raises `ColumnMappingError`.

    With `sparse`, `header` is the keys of one JSON record, and other records may have different keys. With no
    `rows`, the mapping depends on `header` alone.
    """
    mapper = _ColumnMapper(header, rows[:SAMPLE_ROW_COUNT], options, sparse)
    mapper.map_explicit_columns()
    mapper.map_fields()
    mapper.map_labels()
    mapper.map_details()
    mapper.check_unread_columns()
    return mapper.mapping


class _ColumnMapper:
    def __init__(
        self, header: Sequence[str], sample: Sequence[Cells], options: MappingOptions, sparse: bool
    ) -> None:
        self.mapping = ColumnMapping()
        self._header, self._sample, self._options, self._sparse = header, sample, options, sparse
        self._unmapped = {
            index: heading
            for index, heading in enumerate(header)
            if not headings.is_prediction_column(heading)
            and not (options.are_corrections and match_correction_column(heading))
        }
        self._explicit_fields = {name for name, _ in options.columns}
        self._has_type_cells = False

    def map_explicit_columns(self) -> None:
        for name, heading in self._options.columns:
            for index in self._reserve_column(heading):
                if name == "type":
                    self._map_type_column(index)
                elif name in ROLE_BY_FIELD:
                    self.mapping.details[index] = self._header[index], ROLE_BY_FIELD[name]
                else:
                    self.mapping.fields.setdefault(name, []).append(index)
        for name, heading in self._options.labels:
            for index in self._reserve_column(heading):
                if name == "type":
                    self._map_type_column(index)
                else:
                    check_categorical(self._header[index], self._get_sample_values(index))
                    self.mapping.labels[name] = index

    def map_fields(self) -> None:
        candidates: dict[str, list[tuple[int, int]]] = {}
        for index, heading in self._unmapped.items():
            field_match = headings.match_field(heading)
            # Mapping an additional ingredients column must not drop one that was detected.
            is_additional = (
                field_match
                and field_match[0] in _MERGED_FIELDS
                and (field_match[0], "") not in self._options.columns
            )
            if field_match and (is_additional or field_match[0] not in self._explicit_fields):
                candidates.setdefault(field_match[0], []).append((field_match[1], index))
        self.mapping.identity_indices = [
            *self.mapping.fields.get("description", ()),
            *(index for _, index in candidates.get("description", ())),
        ]
        if descriptions := [
            (rank, index)
            for rank, index in candidates.pop("description", ())
            if headings.match_role(self._header[index]) in (Role.UNREAD, Role.METADATA)
        ]:
            candidates["description"] = descriptions
        for name, ranked in candidates.items():
            best_indices = [index for rank, index in ranked if rank == min(ranked)[0]]
            if self._sparse and name in self._header and name not in _MERGED_FIELDS:
                best_indices = [self._header.index(name)]
            elif self._sparse and name == "item_name" and "name" in self._header and len(best_indices) > 1:
                # Beside `name`, a key such as `items` lists the dish's parts.
                best_indices = [index for index in best_indices if not self._header[index].endswith("s")]
            if name == "item_name" and len(best_indices) > 1:
                conflicting_headings = " and ".join(repr(self._header[index]) for index in best_indices)
                raise ColumnMappingError(
                    f"{conflicting_headings} both match item_name; choose with --column item_name=HEADING"
                )
            self._map_field(name, best_indices if name in _MERGED_FIELDS else best_indices[:1])
        if self._options.are_corrections and self.mapping.fields.keys() & {"id", "item_name", "image"} == {
            "id"
        }:
            self.mapping.fields["item_name"] = self.mapping.fields["id"]
        if "item_name" not in self.mapping.fields and "image" not in self.mapping.fields:
            file_indices = [
                index for index, heading in self._unmapped.items() if headings.may_be_photo_file(heading)
            ]
            if not file_indices or "ingredients" not in self.mapping.fields:
                raise ColumnMappingError(format_missing_name_message(self._header))
            self._map_field("image", file_indices[:1])

    def map_labels(self) -> None:
        is_photo = "item_name" not in self.mapping.fields
        if is_photo and self.mapping.labels:  # a photo's only labels are its ingredients
            self.mapping.fields.setdefault("ingredients", []).extend(self.mapping.labels.values())
        for index, heading in list(self._unmapped.items()):
            values = self._get_sample_values(index)
            if headings.normalise_heading(heading) == "labels" and (
                self._sparse or any(cell[0] == "{" for cell in values) or not values
            ):
                self.mapping.label_object_index = index
            elif is_photo and headings.normalise_heading(heading) in ("label", "labels"):
                self.mapping.fields.setdefault("ingredients", []).append(index)
            elif is_photo or not self._try_map_label(index, heading, values):
                continue
            del self._unmapped[index]
        if (
            self._options.needs_labels
            and self._sample
            and not (is_photo or self._has_type_cells)
            and self._needs_type_column()
        ):
            self._check_type_column()

    def map_details(self) -> None:
        """Give a role to each remaining column of a table of dishes."""
        if "item_name" not in self.mapping.fields:
            return
        disabled_roles = {ROLE_BY_FIELD.get(name) for name, heading in self._options.columns if not heading}
        for index, heading in list(self._unmapped.items()):
            role = headings.match_role(heading)
            if (Role.SECTION if role is Role.CATEGORY else role) in disabled_roles:
                role = Role.IGNORE
            self.mapping.details[index] = heading.strip() or f"column {index + 1}", role
            if role not in (Role.UNREAD, Role.METADATA):
                del self._unmapped[index]
            if (
                headings.is_section(heading)
                and not self._sparse
                and "description" not in self._explicit_fields
                and not is_boolean_coded(self._get_sample_values(index))
                and not self._has_mostly_types(index)
            ):
                self.mapping.identity_indices.append(index)

    def check_unread_columns(self) -> None:
        """Record the unmapped columns. Raise if one resembles ingredients and none are mapped."""
        unread = {
            index: heading for index, heading in self._unmapped.items() if self._get_sample_values(index)
        }
        self.mapping.unread = [heading.strip() or f"column {index + 1}" for index, heading in unread.items()]
        is_event = self._sparse and "item_name" in self._header  # unknown event fields are ignored
        if is_event or "ingredients" in self._explicit_fields or self.mapping.fields.keys() & {"ingredients"}:
            return
        for index, heading in unread.items():
            if "item_name" in self.mapping.fields and looks_like_ingredients(
                heading, self._get_sample_values(index)
            ):
                column = heading.strip() or index + 1
                raise ColumnMappingError(
                    f"column {column!r} looks like ingredients; use --column ingredients={column!r}, "
                    "or --column ingredients= if the file has none"
                )

    def _try_map_label(self, index: int, heading: str, values: list[str]) -> bool:
        """Map column `index` to a label if its `heading` and `values` match one. Return True if mapped."""
        role = headings.match_role(heading)
        if not self._sample and not heading.startswith("labels.") and heading != "type":
            return False
        # A column that mixes types with sections or tags is read cell by cell.
        is_mixed = role in (Role.TAGS, Role.DIET, Role.CATEGORY) and not re.search(
            "^(labels)?type$|veg", headings.normalise_heading(heading)
        )
        if self._needs_type_column() and headings.may_be_type(heading):
            if is_mixed and self._options.veg_is is None:
                self._has_type_cells |= self._has_mostly_types(index)
                return False
            codes = self._get_type_codes(heading)
            valid_count = count_valid_labels("type", [codes.get(cell.lower(), cell) for cell in values])
            if valid_count * 2 > len(values) or (headings.is_type(heading) and (valid_count or not values)):
                self._map_type_column(index)
                return True
        name = headings.match_label(heading)
        if (
            name is None
            or name in self.mapping.labels
            or not (role is Role.FLAG or "label" in heading.lower())
        ):
            return False
        if name in RULE_LABELS and role is Role.FLAG:  # any text is a valid value, so a tick would be lost
            return False
        if values and not heading.startswith("labels.") and not count_valid_labels(name, values):
            return False
        self.mapping.labels[name] = index
        return True

    def _check_type_column(self) -> None:
        """For a `type` column with no valid sampled value, raise, or map it so that its rows fail."""
        for index, heading in list(self._unmapped.items()):
            if headings.is_type(heading):
                values = self._get_sample_values(index)
                if not self._sparse and len(values) > 1 and not is_boolean_coded(values):
                    raise ColumnMappingError(
                        f"column {heading!r} contains {values[0][:40]!r}, expected veg or non-veg; "
                        "use --column type=HEADING, or --column type= if the file has none"
                    )
                self._map_type_column(index)
                del self._unmapped[index]
                return

    def _map_type_column(self, index: int) -> None:
        heading = self._header[index]
        self.mapping.labels["type"] = index
        self.mapping.type_codes = self._get_type_codes(heading)
        values = self._get_sample_values(index)
        if self._options.needs_labels and not self.mapping.type_codes and is_boolean_coded(values):
            raise ColumnMappingError(
                f"column {heading!r} contains {values[0]!r}, and 0 and 1 are ambiguous; "
                "specify which means veg with --veg-is 0 or --veg-is 1"
            )

    def _has_mostly_types(self, index: int) -> bool:
        values = self._get_sample_values(index)
        return count_valid_labels("type", values) * 2 > len(values)

    def _get_type_codes(self, heading: str) -> dict[str, str]:
        veg_is = self._options.veg_is
        yes_is_veg = headings.infer_yes_is_veg(heading) if veg_is is None else veg_is == 1
        if yes_is_veg is None:
            return {}
        return dict.fromkeys(TRUE_VALUES if yes_is_veg else FALSE_VALUES, VEG) | dict.fromkeys(
            FALSE_VALUES if yes_is_veg else TRUE_VALUES, NON_VEG
        )

    def _needs_type_column(self) -> bool:
        return "type" not in self._explicit_fields and "type" not in self.mapping.labels

    def _reserve_column(self, heading: str) -> list[int]:
        """Reserve and return the column that matches `heading`: exactly, else normalised, else by number."""
        if not heading:
            return []
        indexed_headings = list(enumerate(self._header))
        matches = (
            [index for index, candidate in indexed_headings if candidate == heading]
            or [
                index
                for index, candidate in indexed_headings
                if headings.normalise_heading(candidate) == headings.normalise_heading(heading) != ""
            ]
            or [index for index, _ in indexed_headings if str(index + 1) == heading and not self._sparse]
        )
        if not matches and not self._sparse:
            raise ColumnMappingError(
                f"column {heading!r} not found; available columns: {format_names(self._header)}"
            )
        if len(matches) > 1:
            column_numbers = " and ".join(str(index + 1) for index in matches)
            raise ColumnMappingError(
                f"columns {column_numbers} are both named {heading!r}; specify the column by number"
            )
        for index in matches:
            self._unmapped.pop(index, None)
        return matches

    def _map_field(self, name: str, indices: list[int]) -> None:
        self.mapping.fields.setdefault(name, []).extend(indices)
        for index in indices:
            del self._unmapped[index]

    def _get_sample_values(self, index: int) -> list[str]:
        cells = (format_cell(row[index]).strip() for row in self._sample)
        return [cell for cell in cells if cell not in MISSING_VALUES]
