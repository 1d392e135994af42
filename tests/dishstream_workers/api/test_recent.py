import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dishstream.events.topics import Role, Topic
from dishstream_workers.api.routes.recent import MAX_RECENT_ANSWERS
from dishstream_workers.runner import run_role
from harness.polling import wait_until
from tests.support.api import make_photo_review


@pytest.fixture
def api_with_text_worker(backend_api):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(
            run_role, Role.TEXT, backend_api.settings.model_copy(update={"port": 0}), stop
        )
        yield backend_api
        stop.set()
        future.result()


def test_recent_answers_are_joined_to_dishes_newest_first(api_with_text_worker):
    api = api_with_text_worker

    def get_recent_answers():
        return api.get("/v1/recent").json()["answers"]

    assert get_recent_answers() == []
    api.post("/v1/dishes", [{"id": str(index), "item_name": f"Dish {index}"} for index in range(500)])
    wait_until(lambda: len(get_recent_answers()) == MAX_RECENT_ANSWERS)
    assert all(row["dish"]["item_name"] == f"Dish {row['answer']['id']}" for row in get_recent_answers())
    wait_until(lambda: len(api.read_records(Topic.PREDICTIONS)) == 500)
    api.post("/v1/corrections", {"id": "7", "item_name": "Dish 7", "type": "veg"})
    wait_until(lambda: get_recent_answers()[0]["answer"]["labels"]["type"]["corrected"])
    api.publish_events(Topic.INGREDIENTS, make_photo_review("p", "p.png")["prediction"])
    wait_until(lambda: get_recent_answers()[0]["dish"] is None)


def test_recent_dish_is_read_with_stored_legend(api_with_text_worker):
    api = api_with_text_worker
    api.versions.legends.put("cafe", {"7": "Milk"})
    record = {"id": "a", "item_name": "Dal", "source": "cafe", "allergens": ["7"]}
    wait_until(lambda: api.post("/v1/predict", record).json()["labels"]["dairy"]["value"])
    api.publish_events(Topic.DISHES, record)
    [row] = wait_until(lambda: api.get("/v1/recent").json()["answers"])
    assert row["dish"]["allergens"] == ["dairy"]
