"""The demo scenario. It only publishes dishes and reads the outputs of the running workers."""

import random
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.resources import files

from dishstream.deployment import Deployment
from dishstream.events.examples import Flush
from dishstream.events.inputs import Dish
from dishstream.events.labels import NON_VEG, VEG
from dishstream.events.outputs import Prediction, Review
from dishstream.events.serialization.json import DISH_PARSER
from dishstream.events.topics import Role, Topic
from dishstream.log.base import get_end_offsets, read_all
from dishstream.monitoring.history import History
from dishstream.registry.quarantines import list_quarantines
from dishstream.serving.dish_predictor import DishPredictor
from dishstream_workers.runtime.training_client import TrainingClient

NEW_CUISINE, POISON_SOURCE = "korean", "demo-poison"
_TEST_SET_DIVISOR = 5
_LATE_DISH_COUNT = 24


class DemoScenario:
    def __init__(
        self, deployment: Deployment, history: History, echo: Callable[[str], None], stop: threading.Event
    ) -> None:
        self._log, self._history, self._echo, self._stop = deployment.log, history, echo, stop
        self._store = deployment.versions.store
        self._client = TrainingClient(deployment, may_start_workers=False)
        self._predictor = DishPredictor(deployment.settings, deployment.versions, deployment.log)
        self._rng = random.Random(0)
        dishes = [
            DISH_PARSER.parse(line)
            for line in files(__package__).joinpath("dishes.jsonl").read_bytes().splitlines()
        ]
        self._rng.shuffle(dishes)
        self._initial_test, self._initial_train = _split_dishes(
            [dish for dish in dishes if dish.labels["cuisine"] != NEW_CUISINE]
        )
        self._late_train = self._initial_train[-_LATE_DISH_COUNT:]
        del self._initial_train[-_LATE_DISH_COUNT:]
        self._new_test, self._new_train = _split_dishes(
            [dish for dish in dishes if dish.labels["cuisine"] == NEW_CUISINE]
        )

    def run(self) -> None:
        self._wait_until(lambda: all(self._log.is_running(role) for role in (Role.TEXT, Role.LEARNER)), 300)
        self._train_initial_cuisines()
        review_ids = self._publish_new_cuisine()
        self._publish_new_labels(review_ids)
        self._publish_mislabelled_feed()
        self._publish_in_batches(
            Topic.DISHES, _remove_labels(self._initial_test + self._new_test), interval=0
        )

    def _train_initial_cuisines(self) -> None:
        self._echo(f"1. {len(self._initial_train)} labelled dishes of four cuisines arrive.")
        self._publish_in_batches(Topic.DISHES, self._initial_train)
        self._client.submit_control(Flush())
        self._print_accuracy()
        menu = _remove_labels(self._initial_train + self._initial_test)
        self._publish_in_batches(Topic.DISHES, self._rng.sample(menu, len(menu)) * 3, interval=0.1)

    def _publish_new_cuisine(self) -> set[str]:
        self._echo("2. A Korean menu arrives, with no labels.")
        initial_alarm_count = len(self._history.read_alarms())
        review_offsets = get_end_offsets(self._log, Topic.REVIEW)
        self._publish_in_batches(Topic.DISHES, _remove_labels(self._new_train + self._new_test))
        alarms = self._wait_until(lambda: self._history.read_alarms()[initial_alarm_count:], 5)
        self._echo(f"   Drift: {alarms[0].summary}" if alarms else "   No drift alarm was raised.")
        batches = read_all(self._log, Topic.REVIEW, review_offsets)
        review_ids = {
            Review.model_validate_json(record.value or b"").id
            for batch in batches
            for record in batch.records
        }
        self._echo(f"   {len(review_ids)} novel or low-confidence dishes were sent to review.")
        return review_ids

    def _publish_new_labels(self, review_ids: set[str]) -> None:
        corrections = [dish for dish in self._new_train if dish.id in review_ids]
        self._echo(
            f"3. Labels arrive: {len(corrections)} as corrections, "
            f"{len(self._new_train) - len(corrections)} from the feed."
        )
        self._publish_in_batches(Topic.CORRECTIONS, corrections)
        self._publish_in_batches(
            Topic.DISHES, [dish for dish in self._new_train if dish.id not in review_ids]
        )
        self._client.submit_control(Flush())
        self._print_accuracy()

    def _publish_mislabelled_feed(self) -> None:
        cuisines = sorted({dish.labels["cuisine"] for dish in self._initial_train})
        wrong_cuisine = dict(zip(cuisines, cuisines[1:] + cuisines[:1], strict=True))
        mislabelled = [
            replace(
                dish,
                id=f"poison-{repetition}-{dish.id}",
                source=POISON_SOURCE,
                labels={
                    "type": NON_VEG if dish.labels["type"] == VEG else VEG,
                    "cuisine": wrong_cuisine[dish.labels["cuisine"]],
                },
            )
            for repetition in range(3)
            for dish in self._initial_train
        ]
        self._echo(f"4. A faulty feed sends {len(mislabelled)} dishes with wrong labels.")
        self._publish_in_batches(Topic.DISHES, mislabelled, interval=2.5, batch_size=len(self._initial_train))
        self._client.submit_control(Flush())
        for report in list_quarantines(self._store):
            self._echo(
                f"   Quarantined {report.example_count} examples from {report.describe_sources()}: "
                f"{report.reason}."
            )
        self._print_accuracy()
        self._echo(f"5. The faulty feed keeps sending, and {len(self._late_train)} good labels arrive.")
        repeated = [replace(dish, id=f"late-{dish.id}") for dish in mislabelled[: len(self._initial_train)]]
        self._publish_batch(Topic.DISHES, repeated + self._late_train)
        manifest = self._client.submit_control(Flush())
        self._echo(f"   {sum(manifest.learned.values())} examples are learned, with no operator.")
        self._print_accuracy()

    def _publish_in_batches(
        self, topic: Topic, dishes: Sequence[Dish], interval: float = 0.8, batch_size: int = 24
    ) -> None:
        for start in range(0, len(dishes), batch_size):
            self._publish_batch(topic, dishes[start : start + batch_size])
            self._stop.wait(interval)

    def _publish_batch(self, topic: Topic, dishes: Sequence[Dish]) -> None:
        self._client.wait_for_offsets(
            {
                topic: self._log.append(
                    topic, [(dish.id.encode(), DISH_PARSER.dump(dish), ()) for dish in dishes]
                )
            }
        )

    def _wait_until[Value](self, condition: Callable[[], Value], timeout: int) -> Value:
        """Return the value of `condition` once it is truthy, `timeout` seconds pass or the demo stops."""
        for _ in range(timeout * 10):
            if condition() or self._stop.wait(0.1):
                break
        return condition()

    def _print_accuracy(self) -> None:
        self._predictor.refresh()
        self._echo(
            f"   Version {self._predictor.served.manifest.version} is serving. On held-out dishes, "
            f"cuisine is correct for {self._format_accuracy(self._initial_test, 'cuisine')} "
            f"of the first four and {self._format_accuracy(self._new_test, 'cuisine')} Korean; "
            f"veg or non-veg for {self._format_accuracy(self._initial_test + self._new_test, 'type')}."
        )

    def _format_accuracy(self, dishes: list[Dish], label: str) -> str:
        """Return "correct/total" for the serving model's top prediction of `label`."""
        predictions = map(
            Prediction.model_validate_json, self._predictor.predict_json(_remove_labels(dishes))
        )
        pairs = zip(dishes, predictions, strict=True)
        correct_count = sum(dish.labels[label] == prediction.labels[label].best for dish, prediction in pairs)
        return f"{correct_count}/{len(dishes)}"


def _split_dishes(dishes: list[Dish]) -> tuple[list[Dish], list[Dish]]:
    """Return the test set and the training set."""
    test_count = len(dishes) // _TEST_SET_DIVISOR
    return dishes[:test_count], dishes[test_count:]


def _remove_labels(dishes: Sequence[Dish]) -> list[Dish]:
    return [replace(dish, labels={}) for dish in dishes]
