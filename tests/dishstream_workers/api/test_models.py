from dishstream.events.topics import Topic
from dishstream.registry.versions import Manifest, Verdict, VersionRegistry
from harness.dishes import generate_dishes
from harness.learner import InProcessLearner
from harness.polling import wait_until


def add_version(api, version, **fields):
    api.versions.store.write(
        VersionRegistry.build_version_changes(
            Manifest(version=version, created=version, **fields), {}, serve=True
        )
    )


def test_rollback_holds_version_until_promotion(api):
    add_version(api, 7)
    assert api.post("/v1/models/rollback", {"version": 0}).json()["version"] == 0
    version_list = api.get("/v1/models").json()
    assert (
        version_list["serving"],
        version_list["held"],
        [manifest["version"] for manifest in version_list["versions"]],
    ) == (
        0,
        True,
        [7, 0],
    )
    assert api.post("/v1/models/promote").json()["version"] == 7
    assert api.get("/v1/status").json()["held"] is False
    assert [event["kind"] for event in api.read_events(Topic.EXAMPLES)] == ["hold", "release"]
    wait_until(lambda: api.post("/v1/predict", {"item_name": "Dal"}).json()["model_version"] == 7)


def test_invalid_rollback_or_promotion_has_no_effect(api):
    add_version(api, 7, verdicts={"text": Verdict(passed=False, reason="worse on menus")})
    assert api.post("/v1/models/rollback", {"verison": 0}).status == 400
    assert "no version 3" in api.post("/v1/models/rollback", {"version": 3}).json()["detail"]
    assert "worse on menus" in api.post("/v1/models/promote", {"version": 7}).json()["detail"]
    assert api.read_records(Topic.EXAMPLES) == []


def test_quarantine_is_listed_accepted_and_discarded(api):
    with InProcessLearner(api.settings) as learner:
        learner.learn([record | {"labels": {"type": "veg"}} for record in generate_dishes(200, "broken")])
        (report,) = api.get("/v1/quarantines").json()["quarantines"]
        assert (report["status"], report["sources"]) == ("pending", {"broken": 200})
        assert [api.post(f"/v1/quarantines/{text}/accept").status for text in ("2", "x")] == [404, 404]
        for action, status, learned in (
            ("accept", "accepted", {"broken": 200}),
            ("discard", "discarded", {}),
        ):
            assert api.post(f"/v1/quarantines/1/{action}").json()["status"] == status
            assert learner.learn().learned == learned
        assert api.get("/v1/history").json()["refusals"][0]["quarantines"] == [1]
