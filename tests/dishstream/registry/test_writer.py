import numpy as np
import pytest

from dishstream.deployment import connect
from dishstream.errors import DishstreamError
from dishstream.operations.versions import install_parts, promote_version, roll_back_version
from dishstream.registry.follower import ModelFollower
from dishstream.registry.versions import TEXT_PART, Manifest, Part, Verdict
from dishstream.registry.writer import FencedError, RegistryWriter, select_retained_versions
from dishstream.snapshot import State, pack_state


@pytest.fixture
def connection(deployment):
    with connect(deployment.settings) as connected:
        yield connected


def make_blob(number):
    return pack_state(State({"weights": np.zeros(3)}, {"number": number}))


def publish_text_version(writer, version, part=None, **fields):
    part = Part.from_blob(content := make_blob(part or version), version)
    manifest = Manifest(version=version, created=2e9 + version, parts={TEXT_PART: part}, **fields)
    return writer.publish_version(manifest, {part.digest: content})


def test_fenced_writer_cannot_write(connection):
    stale_writer, _ = RegistryWriter(connection.versions, 5), RegistryWriter(connection.versions, 5)
    for write in (
        lambda: publish_text_version(stale_writer, 1),
        lambda: stale_writer.save_checkpoint(State()),
        stale_writer.check_fencing_token,
    ):
        with pytest.raises(FencedError):
            write()
    assert connection.versions.list_version_numbers() == [0]


def test_two_checkpoints_are_kept_and_corrupt_one_is_skipped(connection):
    writer, store = RegistryWriter(connection.versions, 5), connection.versions.store
    for number in range(12):
        writer.save_checkpoint(State(meta={"number": number}))
    assert sorted(store.keys("checkpoints")) == ["10", "11"]
    store.write({("checkpoints", "11"): b"truncated"})
    assert writer.load_checkpoint().meta == {"number": 10}


def test_rollback_target_is_held_and_not_pruned_until_promote(connection):
    writer, versions = RegistryWriter(connection.versions, 3), connection.versions
    assert publish_text_version(writer, 1) and publish_text_version(writer, 2)
    assert roll_back_version(connection.log, versions).version == 1
    assert not any(publish_text_version(writer, version) for version in range(3, 12))
    assert (versions.get_serving_manifest().version, versions.list_version_numbers()) == (1, [0, 1, 11])
    assert len(versions.store.keys("parts")) == 2
    assert promote_version(connection.log, versions).version == 11
    assert publish_text_version(writer, 12)


def test_rejected_version_does_not_serve_and_requires_force(connection):
    writer = RegistryWriter(connection.versions, 5)
    publish_text_version(writer, 1)
    assert not publish_text_version(
        writer, 2, part=1, verdicts={TEXT_PART: Verdict(passed=False, reason="type fell")}
    )
    with pytest.raises(DishstreamError, match="type fell"):
        promote_version(connection.log, connection.versions, 2)


def test_installed_part_is_held_while_other_parts_update(connection):
    writer = RegistryWriter(connection.versions, 5)
    installed = install_parts(
        connection.log, connection.versions, {"photo/resnet50": make_blob(99)}, "trained"
    )
    assert publish_text_version(writer, 7)
    serving = connection.versions.get_serving_manifest()
    assert (serving.version, serving.parts["photo/resnet50"]) == (7, installed.parts["photo/resnet50"])


def test_follower_keeps_model_after_corruption_and_registry_loss(connection):
    writer, store = RegistryWriter(connection.versions, 5), connection.versions.store
    follower = ModelFollower(connection.versions, TEXT_PART, lambda state: state and state.meta["number"])
    publish_text_version(writer, 1)
    follower.refresh()
    publish_text_version(writer, 2)
    store.write({("parts", Part.from_blob(make_blob(2), 2).digest): make_blob(2)[:-1]})
    with pytest.raises(DishstreamError):
        follower.refresh()
    store.write({("aliases", "serving"): None})
    follower.refresh()
    assert follower.current.model == 1


def test_retained_versions_cover_all_age_ranges():
    kept = []
    for second in range(0, 86_400, 30):
        kept = select_retained_versions(
            [*kept, Manifest(version=second, created=second)], 20, serving_version=second
        )
    ages = [kept[-1].created - manifest.created for manifest in kept]
    assert all(
        any(low <= age < high for age in ages) for low, high in ((1, 120), (600, 3_600), (7_200, 43_200))
    )


def test_new_follower_serves_last_intact_version_until_serving_one_is_replaced(connection):
    writer, store = RegistryWriter(connection.versions, 5), connection.versions.store
    for version in (1, 2, 3):
        publish_text_version(writer, version)
    store.write({("parts", Part.from_blob(make_blob(number), number).digest): b"?" for number in (2, 3)})
    follower = ModelFollower(connection.versions, TEXT_PART, lambda state: state and state.meta["number"])
    for _ in range(2):
        follower.refresh()
        assert (follower.current.manifest.version, follower.current.model) == (1, 1)
    publish_text_version(writer, 4)
    follower.refresh()
    assert follower.current.model == 4


def test_new_follower_skips_a_version_that_learned_a_removed_feed(connection):
    writer = RegistryWriter(connection.versions, 5)
    for version, learned in enumerate(({"menus": 5}, {"menus": 5, "broken": 9}, {"menus": 6}), 1):
        publish_text_version(writer, version, learned=learned)
    connection.versions.store.write({("parts", Part.from_blob(make_blob(3), 3).digest): b"?"})
    follower = ModelFollower(connection.versions, TEXT_PART, lambda state: state and state.meta["number"])
    follower.refresh()
    assert follower.current.model == 1
