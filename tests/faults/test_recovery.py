"""Serving survives the loss of the registry and the learner; holds and exclusions survive a flush."""

import json
import signal
from functools import partial

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from dishstream.events.examples import Exclusion, Rebuild
from dishstream.events.topics import Role, Topic
from dishstream.log.base import get_end_offsets
from dishstream.operations import versions as operations
from dishstream.registry.quarantines import list_quarantines
from dishstream.registry.versions import HOLD_ALIAS, SERVING_ALIAS, TEXT_PART
from harness.dishes import generate_dishes, generate_mislabelled_feed
from harness.faults import flush_redis
from harness.registry_faults import install_crash_hook
from harness.relay import read_topic_records
from harness.traffic import (
    AuditResult,
    TrafficGenerator,
    audit_deployment,
    encode_messages,
    load_serving_parts,
    pack_snapshots,
    train_reference_model,
)

MISLABELLED_DISHES = generate_dishes(1_500, seed=1, mislabelled=True)
PROBE_DISH = generate_dishes(1, "probe")[0]
PROBE_CUISINE = PROBE_DISH.pop("labels")["cuisine"]


def learn_records(fleet, labelled_records):
    fleet.log.append(Topic.DISHES, encode_messages(labelled_records))
    return fleet.wait_until_learned()


def predict_probe(fleet, topic=Topic.DISHES, **fields):
    """Publish the probe dish, and return the prediction's model version and cuisine."""
    start_offsets = get_end_offsets(fleet.log, Topic.PREDICTIONS)
    fleet.log.append(topic, encode_messages([PROBE_DISH | fields]))
    prediction = json.loads(
        fleet.wait_until(lambda: read_topic_records(fleet.log, Topic.PREDICTIONS, start_offsets))[0].value
    )
    return prediction["model_version"], prediction["labels"].get("cuisine", {}).get("best")


def wait_until_serving(fleet, manifest):
    fleet.wait_until(lambda: predict_probe(fleet)[0] == manifest.version)


def request_rebuild(fleet, *excluded_sources):
    operations.append_control(
        fleet.log, Rebuild(exclusions=[Exclusion(source=source) for source in excluded_sources])
    )


def test_predictions_and_corrections_continue_without_redis_and_learner(start_fleet, kafka, private_redis):
    fleet = start_fleet(kafka, private_redis)
    wait_until_serving(fleet, good_version := learn_records(fleet, generate_dishes(400)))
    private_redis.kill()
    assert predict_probe(fleet) == (good_version.version, PROBE_CUISINE)
    fleet.kill_worker(fleet.get_oldest_worker(Role.LEARNER))
    assert predict_probe(fleet, Topic.CORRECTIONS, labels={"cuisine": "lunar"}) == (
        good_version.version,
        "lunar",
    )
    assert predict_probe(fleet) == (good_version.version, "lunar")

    learner = fleet.start_worker(Role.LEARNER)
    fleet.wait_until(lambda: learner.count_log_matches("waiting for a connection"))
    private_redis.start()
    assert fleet.wait_until_learned().learned == {"menus": 400, "probe": 1}


def test_after_flush_running_workers_keep_model_and_new_workers_wait(start_fleet, kafka, private_redis):
    fleet = start_fleet(kafka, private_redis)
    wait_until_serving(fleet, good_version := learn_records(fleet, generate_dishes(400)))
    fleet.kill_worker(fleet.get_oldest_worker(Role.LEARNER))
    flush_redis(private_redis)
    assert predict_probe(fleet) == (good_version.version, PROBE_CUISINE)

    fleet.stop_worker(fleet.get_oldest_worker(Role.TEXT))
    start_offsets = get_end_offsets(fleet.log, Topic.PREDICTIONS)
    fleet.log.append(Topic.DISHES, encode_messages([PROBE_DISH]))
    new_worker = fleet.start_worker(Role.TEXT)
    fleet.wait_until(lambda: new_worker.count_log_matches("joined the group"))
    assert b"no model is loaded" in new_worker.send_request("/health/ready")[1]

    fleet.start_worker(Role.LEARNER)
    fleet.wait_until_processed()
    (prediction,) = read_topic_records(fleet.log, Topic.PREDICTIONS, start_offsets)
    assert json.loads(prediction.value)["model_version"] == good_version.version
    assert fleet.versions.get_serving_manifest().digests == good_version.digests


def test_rollback_and_exclusion_survive_registry_flush(start_fleet, kafka, private_redis):
    fleet = start_fleet(kafka, private_redis)
    first = learn_records(fleet, generate_dishes(300) + generate_dishes(100, "spam"))
    wait_until_serving(fleet, learn_records(fleet, generate_dishes(200, seed=1)))
    operations.roll_back_version(fleet.log, fleet.versions, first.version)
    wait_until_serving(fleet, first)
    request_rebuild(fleet, "spam")
    rebuilt = fleet.wait_until_learned()

    flush_redis(private_redis)
    recovered = learn_records(fleet, generate_dishes(50, "spam", seed=1))
    assert (recovered.learned, recovered.digests) == ({"menus": 500}, rebuilt.digests)
    held = fleet.versions.get_serving_manifest()
    assert (held.version, held.digests, fleet.versions.is_held()) == (first.version, first.digests, True)
    operations.promote_version(fleet.log, fleet.versions)
    # The learner publishes a new version in response to a promote, so wait for that version.
    wait_until_serving(fleet, fleet.wait_until_learned())


@pytest.mark.parametrize("fault", ["kill", "flush", "rebuild"])
def test_gate_rejection_persists_after_replay(start_fleet, kafka, private_redis, fault):
    fleet = start_fleet(kafka, private_redis, checkpoint_seconds=3_600)
    # No Flush record marks the good model's offset in the log.
    fleet.log.append(Topic.DISHES, encode_messages(generate_dishes(800)))
    fleet.wait_until(lambda: fleet.versions.get_serving_manifest().learned == {"menus": 800})
    fleet.get_oldest_worker(Role.LEARNER).send_signal(signal.SIGSTOP)
    # Corrections are never quarantined, so the refusal stands.
    fleet.log.append(Topic.CORRECTIONS, encode_messages(MISLABELLED_DISHES))
    fleet.wait_until_processed()
    fleet.get_oldest_worker(Role.LEARNER).send_signal(signal.SIGCONT)
    rejected_version = fleet.wait_until_learned()
    assert rejected_version.failed_verdicts

    if fault == "kill":
        fleet.kill_worker(fleet.get_oldest_worker(Role.LEARNER))
        fleet.start_worker(Role.LEARNER)
    elif fault == "flush":
        # An unforced promote must not remove the good model from the replay.
        operations.promote_version(fleet.log, fleet.versions)
        flush_redis(private_redis)
    else:
        request_rebuild(fleet)
    assert fleet.wait_until_learned().verdicts[TEXT_PART].suspects == ["menus"]
    assert fleet.versions.get_serving_manifest().digests == rejected_version.digests


def test_quarantine_survives_crash_and_registry_flush(start_fleet, kafka, private_redis):
    fleet = start_fleet(kafka, private_redis)
    learn_records(fleet, generate_dishes(400) + generate_mislabelled_feed(400))
    fleet.kill_worker(fleet.get_oldest_worker(Role.LEARNER))
    fleet.start_worker(Role.LEARNER)
    learn_records(fleet, generate_mislabelled_feed(100, seed=1) + generate_dishes(100, seed=1))
    flush_redis(private_redis)
    assert fleet.wait_until_learned().learned == {"menus": 500}
    assert [report.sources for report in list_quarantines(fleet.versions.store)] == [{"broken": 500}]
    assert load_serving_parts(fleet) == pack_snapshots(train_reference_model(fleet))


def test_corrupt_snapshot_is_not_served_and_rebuild_replaces_it(start_fleet, servers):
    fleet = start_fleet(*servers)
    wait_until_serving(fleet, good_version := learn_records(fleet, generate_dishes(400)))
    wait_until_serving(fleet, newer := learn_records(fleet, generate_dishes(100, seed=1)))
    operations.roll_back_version(fleet.log, fleet.versions, good_version.version)
    wait_until_serving(fleet, good_version)
    part = newer.parts[TEXT_PART]
    corrupted = bytearray(fleet.versions.get_blob(part))
    corrupted[len(corrupted) // 2] ^= 1
    fleet.versions.store.write(
        {
            ("parts", part.digest): bytes(corrupted),
            SERVING_ALIAS: newer.model_dump_json().encode(),
            HOLD_ALIAS: None,
        }
    )
    fleet.wait_until(
        lambda: fleet.get_oldest_worker(Role.TEXT).count_log_matches("does not match its checksum")
    )
    assert predict_probe(fleet) == (good_version.version, PROBE_CUISINE)

    request_rebuild(fleet)
    wait_until_serving(fleet, fleet.wait_until_learned())


def test_learner_replays_log_after_checkpoint_corruption(start_fleet):
    fleet = start_fleet()
    (traffic := TrafficGenerator(fleet)).publish(1_000)
    fleet.wait_until_learned()
    fleet.stop_worker(fleet.get_oldest_worker(Role.LEARNER))
    store = fleet.versions.store
    store.write({("checkpoints", key): value[:-1] for key, value in store.items("checkpoints").items()})
    learner = fleet.start_worker(Role.LEARNER)
    assert audit_deployment(fleet, traffic) == AuditResult()
    assert learner.count_log_matches("dropping a corrupt checkpoint")


def test_rebuild_resumes_after_crash_without_publishing_partial_model(start_fleet, servers):
    fleet = start_fleet(*servers, batch_size=300, checkpoint_seconds=0)
    old_version = learn_records(fleet, generate_dishes(600) + generate_dishes(300, "spam"))
    fleet.stop_worker(fleet.get_oldest_worker(Role.LEARNER))
    request_rebuild(fleet, "spam")
    for _ in range(2):
        fleet.run_until_exit(Role.LEARNER, before_start=partial(install_crash_hook, "checkpoints", "after"))
        assert fleet.versions.list_manifests()[-1] == old_version

    learner = fleet.start_worker(Role.LEARNER)
    rebuilt = fleet.wait_until_learned()
    assert rebuilt.learned == {"menus": 600}
    assert load_serving_parts(fleet) == pack_snapshots(train_reference_model(fleet, rebuilt.exclusions))
    assert not learner.count_log_matches("rebuilding")


def test_replaced_learner_is_fenced_after_resuming(start_fleet, kafka, redis):
    fleet = start_fleet(kafka, redis, checkpoint_seconds=3_600)
    learn_records(fleet, generate_dishes(300))
    suspended = fleet.get_oldest_worker(Role.LEARNER)
    suspended.send_signal(signal.SIGSTOP)
    fleet.start_worker(Role.LEARNER)
    newest = learn_records(fleet, generate_dishes(100, seed=1))

    # It resumes with SIGTERM pending, so it attempts a checkpoint before it detects its replacement.
    fleet.processes.remove(suspended)
    suspended.send_signal(signal.SIGTERM)
    suspended.send_signal(signal.SIGCONT)
    fleet.wait_for_exit(suspended)
    assert "another learner took over" in suspended.format_exit_report()
    assert (fleet.versions.store.keys("checkpoints"), fleet.versions.list_manifests()[-1]) == ([], newest)


def test_learner_exits_if_unread_examples_were_deleted(start_fleet, kafka, redis):
    fleet = start_fleet(kafka, redis)
    good_version = learn_records(fleet, generate_dishes(100))
    fleet.stop_worker(fleet.get_oldest_worker(Role.LEARNER))
    fleet.log.append(Topic.DISHES, encode_messages(generate_dishes(100, seed=1)))
    fleet.wait_until_processed()
    admin = AdminClient({"bootstrap.servers": kafka.address})
    (deletion,) = admin.delete_records([TopicPartition(f"{fleet.settings.prefix}.examples", 0, 150)]).values()
    deletion.result()

    learner = fleet.run_until_exit(Role.LEARNER)
    assert "needs examples from 101, but the log holds 150 to 201" in learner.format_exit_report()
    assert learner.exit_code == 1
    assert predict_probe(fleet) == (good_version.version, PROBE_CUISINE)


@pytest.mark.parametrize("new_record_count", [0, 200])
def test_learner_exits_if_log_was_replaced(start_fleet, new_record_count):
    fleet = start_fleet()
    learn_records(fleet, generate_dishes(100))
    for process in fleet.processes.copy():
        fleet.stop_worker(process)
    fleet.log.close()
    for path in fleet.settings.home.glob("log.sqlite*"):
        path.unlink()
    for _ in range(new_record_count):
        operations.append_control(fleet.log, Rebuild())

    learner = fleet.run_until_exit(Role.LEARNER)
    assert "restore a backup" in learner.format_exit_report()
    assert learner.exit_code == 1
