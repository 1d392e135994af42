import pandas as pd
import polars as pl
import pytest

from dishstream import Classifier, DishstreamError
from harness.dishes import generate_dishes
from harness.polling import wait_until
from tests.support.api import create_png

MENU = {"Dish": ["Prawn Curry", "Rice"], "Ingredients": [None, ["rice", "zorblet"]]}


@pytest.fixture
def classifier(embedded):
    with Classifier(home=embedded.settings.home) as classifier:
        yield classifier


def test_names_and_mappings_give_predictions(classifier):
    for dishes in ("Prawn Curry", ["Prawn Curry"], {"name": "Prawn Curry"}, pd.Series(["Prawn Curry"])):
        [prediction] = classifier.predict(dishes, only="type")
        assert {label: answer.value for label, answer in prediction.labels.items()} == {"type": "non_veg"}
    with pytest.raises(DishstreamError, match="dish 1: item_name"):
        classifier.predict(["Dal", ""])


def test_dataframe_gives_a_dataframe_of_the_same_library(classifier):
    polars_result = classifier.predict(pl.DataFrame(MENU), only="vegan")
    assert polars_result.select("vegan", "vegan_withheld").rows() == [(False, None), (None, "unknown_term")]
    pandas_result = classifier.predict(pd.DataFrame(MENU, index=[7, 3]), only="vegan")
    assert pandas_result["vegan"].dtype == "boolean"
    assert pandas_result["vegan"].to_dict() == {7: False, 3: None}


def test_columns_keep_their_types_when_all_null_or_empty(classifier):
    for row_count in (0, 1):
        menu = {"Dish": ["Dal"] * row_count}
        polars_result = classifier.predict(pl.DataFrame(menu), only="peanut")
        assert (polars_result["peanut"].dtype, polars_result["peanut"].to_list()) == (
            pl.Boolean,
            [None] * row_count,
        )
        pandas_result = classifier.predict(pd.DataFrame(menu), only="peanut")
        assert (pandas_result["peanut"].dtype, len(pandas_result)) == ("boolean", row_count)


def test_every_field_is_read_from_an_index_or_a_row(classifier):
    frame = pd.DataFrame({"Dish": ["Dal"], "Ingredients": ["lentils, beef"], "Description": [None]})
    for columns in ("Dish", "Ingredients", ["Dish", "Ingredients"]):
        assert classifier.predict(frame.set_index(columns), only="type")["type"].tolist() == ["non_veg"]
    expected = classifier.predict(frame.to_dict("records"))
    for rows in (frame.iloc[0], [frame.iloc[0]], frame.itertuples(index=False)):
        assert classifier.predict(rows) == expected


@pytest.mark.parametrize("dishes", [None, b"Dal", pd.Series(["Dal", None]), [["Dal", "beef"]]])
def test_other_objects_are_not_read_as_names(classifier, dishes):
    with pytest.raises(DishstreamError, match="expected a name"):
        classifier.predict(dishes)


def test_misspelt_label_column_is_refused(classifier):
    with pytest.raises(DishstreamError, match="'Cusine'"):
        classifier.learn([{"name": "Dal", "type": "veg", "Cuisine": "indian"}], labels="Cusine")


def test_learned_labels_reach_this_instance_and_a_follower(classifier, embedded):
    rows = [
        {"name": dish["item_name"], "Cuisine": dish["labels"]["cuisine"]} for dish in generate_dishes(200)
    ]
    with Classifier(follow=True, home=embedded.settings.home) as follower:
        classifier.learn(pd.DataFrame(rows), labels="Cuisine")
        assert classifier.predict(rows[0]["name"])[0].labels["cuisine"].best == rows[0]["Cuisine"]
        wait_until(lambda: "cuisine" in follower.predict(rows[0]["name"])[0].labels)
    with pytest.raises(DishstreamError, match="no record has a label"):
        classifier.learn(["Dal"])


def test_photos_are_read_from_paths_and_bytes(classifier, tmp_path):
    path = tmp_path / "plate.png"
    path.write_bytes(create_png())
    from_path, from_bytes = classifier.predict_photos([path, path.read_bytes()])
    assert from_path.model_copy(update={"id": "1"}) == from_bytes
    with pytest.raises(DishstreamError, match="photo 0"):
        classifier.predict_photos([b"not a photo"])


def test_duplicate_column_and_invalid_only_raise_dishstream_error(classifier):
    frame = pd.DataFrame([["Soup", "ham", "rice"]], columns=["Dish", "Ingredients", "Ingredients"])
    for dishes in (frame, frame.iloc[0]):
        with pytest.raises(DishstreamError, match="duplicate column 'Ingredients'"):
            classifier.predict(dishes)
    with pytest.raises(DishstreamError, match="only: expected a label name"):
        classifier.predict("Soup", only=3)
