import random

from dishstream.snapshot import pack_state, unpack_state
from dishstream.training.anchors import AnchorGroup
from dishstream.training.gate import AnchorResult, Gate
from dishstream.training.regressions import GatePolicy, Suspects

VEG, MEAT = AnchorGroup("type", "menus", "veg"), AnchorGroup("type", "menus", "non_veg")
BALANCED = {("type", "veg"): 1_000, ("type", "non_veg"): 1_000}


def make_results(group, incorrect=(), size=250, prediction=None, correct_before_training=True):
    """Return `size` anchor results for `group`, with errors at the indices in `incorrect`."""
    prediction = prediction or ("non_veg" if group.value == "veg" else "veg")
    return [
        AnchorResult(
            group, prediction if n in incorrect else group.value, n not in incorrect, correct_before_training
        )
        for n in range(size)
    ]


def make_gate(anchors, class_counts=BALANCED):
    gate = Gate()
    assert gate.evaluate_candidate(anchors, class_counts).passed
    return gate


def test_gate_passes_random_noise():
    rng, gate = random.Random(0), Gate()
    for _ in range(200):
        incorrect = {n for n in range(250) if n < 8 or (n < 16 and rng.random() < 0.5)}
        assert gate.evaluate_candidate(make_results(VEG, incorrect) + make_results(MEAT), BALANCED).passed


def test_group_regression_is_refused_despite_overall_gain_and_names_suspect():
    gate = make_gate(make_results(VEG, range(40)) + make_results(MEAT))
    gate.record_outcomes(
        [("type", "menus", n > 50) for n in range(2_000)] + [("type", "broken", False)] * 100
    )
    verdict = gate.evaluate_candidate(make_results(VEG) + make_results(MEAT, range(20)), BALANCED)
    assert (verdict.passed, verdict.suspects, verdict.forgetting) == (False, ["broken"], 0.08)
    assert "non_veg from 'menus' fell by 8.0 points" in verdict.reason


def test_small_losses_do_not_accumulate_across_restarts():
    gate, passed = make_gate(make_results(VEG) + make_results(MEAT)), []
    for lost in range(1, 30):
        state, gate = unpack_state(pack_state(gate.get_state())), Gate()
        gate.restore(state)
        passed.append(
            gate.evaluate_candidate(make_results(VEG, range(lost)) + make_results(MEAT), BALANCED).passed
        )
    assert passed == [True] * 9 + [False] * 20


def test_gains_on_one_label_do_not_offset_losses_on_another():
    thai = AnchorGroup("cuisine", "menus", "thai")
    class_counts = BALANCED | {("cuisine", "thai"): 9, ("cuisine", "goan"): 9}
    gate = make_gate(make_results(VEG) + make_results(thai, range(100), prediction="goan"), class_counts)
    for step, passed in ((1, True), (2, False)):
        anchors = make_results(VEG, range(5 * step)) + make_results(
            thai, range(100 - 40 * step), prediction="goan"
        )
        assert gate.evaluate_candidate(anchors, class_counts).passed is passed


def test_gains_on_mislabelled_anchors_are_not_counted():
    mislabelled = AnchorGroup("type", "broken", "veg")
    clean = [AnchorGroup("type", f"menus-{n}", "non_veg") for n in range(6)]
    gate = make_gate(
        [
            *(result for group in clean for result in make_results(group)),
            *make_results(mislabelled, range(250)),
        ]
    )
    assert not gate.evaluate_candidate(
        [
            *(result for group in clean for result in make_results(group, range(6))),
            *make_results(mislabelled),
        ],
        BALANCED,
    ).passed


def test_loss_to_emerging_class_is_not_forgetting():
    for champion_count in (0, 10):
        gate = make_gate(make_results(VEG), {("type", "veg"): 1_000, ("type", "non_veg"): champion_count})
        verdict = gate.evaluate_candidate(make_results(VEG, range(24)) + make_results(MEAT), BALANCED)
        assert (verdict.passed, verdict.forgetting) == (True, 0)


def test_class_skew_widens_tolerance_within_a_bound():
    skewed = BALANCED | {("type", "veg"): 2_500}
    gate = make_gate(make_results(VEG) + make_results(MEAT))
    assert not gate.evaluate_candidate(make_results(VEG) + make_results(MEAT, range(12)), BALANCED).passed
    assert gate.evaluate_candidate(make_results(VEG) + make_results(MEAT, range(12)), skewed).passed
    assert not gate.evaluate_candidate(make_results(VEG) + make_results(MEAT, range(13)), skewed).passed


def test_loss_of_memorised_anchors_is_not_forgetting():
    gate = make_gate(make_results(VEG, correct_before_training=False))
    verdict = gate.evaluate_candidate(make_results(VEG, range(50), correct_before_training=False), BALANCED)
    assert (verdict.passed, verdict.forgetting) == (True, 0)


def test_force_replaces_champion():
    gate, worse = make_gate(make_results(VEG)), make_results(VEG, range(50))
    passed = [gate.evaluate_candidate(worse, BALANCED, force).passed for force in (False, True, False)]
    assert passed == [False, True, True]


def test_loss_with_no_source_is_refused():
    gate, intact = Gate(), make_results(VEG)
    assert gate.evaluate_candidate(intact, BALANCED, other_views=[intact, intact]).passed
    verdict = gate.evaluate_candidate(intact, BALANCED, other_views=[make_results(VEG, range(20)), intact])
    assert verdict.labels == {"type": "type with no source fell by 8.0 points on 250 anchors"}


def mark_claims(results, count):
    return [result._replace(is_claimed=index < count) for index, result in enumerate(results)]


def test_new_false_claims_are_refused_when_best_is_unchanged():
    meat, veg = make_results(MEAT, range(30)), mark_claims(make_results(VEG), 200)
    verdict = make_gate(meat + veg).evaluate_candidate(mark_claims(meat, 30) + veg, BALANCED)
    assert verdict.reason == "false claims of type rose from 0 to 30 of 230 claims"


def test_lost_claims_are_refused_only_if_their_source_denies_them():
    before, after = (mark_claims(make_results(VEG), count) for count in (200, 150))
    for source, expected_labels in (
        ("other", {}),
        ("menus", {"type": "true claims of type from 'menus' fell by 25.0 points on 200 anchors"}),
    ):
        policy = GatePolicy(Suspects({"type": 15}, {("type", source)}))
        assert make_gate(before).evaluate_candidate(after, BALANCED, policy=policy).labels == expected_labels


def test_lost_claims_with_no_source_are_refused_only_with_a_large_suspect():
    before, after = (mark_claims(make_results(VEG), count) for count in (200, 150))
    for contradiction_count, passed in ((15, True), (500, False)):
        gate, policy = Gate(), GatePolicy(Suspects({"type": contradiction_count}))
        gate.evaluate_candidate(before, BALANCED, other_views=[before])
        assert gate.evaluate_candidate(before, BALANCED, other_views=[after], policy=policy).passed is passed


def test_allergen_excuses_do_not_cover_most_of_a_group():
    free, other = (AnchorGroup("peanut", source, False) for source in ("menus", "other"))
    before = {("peanut", False): 2_000, ("peanut", True): 10}
    for is_unsupported, after in ((False, before | {("peanut", True): 300}), (True, before)):
        for lost, passed in ((150, True), (200, False)):
            gate = make_gate(make_results(free) + make_results(other), before)
            results = [
                result._replace(is_unsupported=is_unsupported)
                for result in make_results(free, range(lost), prediction=True)
            ]
            assert gate.evaluate_candidate(results + make_results(other), after).passed is passed


def test_source_that_is_newer_than_the_champion_is_protected_after_a_restart():
    late = AnchorGroup("type", "late", "veg")
    gate, worse = make_gate(make_results(VEG)), make_results(VEG, range(3))
    assert gate.evaluate_candidate(worse + make_results(late), BALANCED).passed
    state, gate = unpack_state(pack_state(gate.get_state())), Gate()
    gate.restore(state)
    passed = [
        gate.evaluate_candidate(worse + make_results(late, range(lost)), BALANCED).passed
        for lost in (20, 100)
    ]
    assert passed == [True, False]


def test_inactive_suspect_does_not_block_an_accepted_label():
    for contradiction_count, passed in ((0, True), (15, False)):
        gate, policy = (
            make_gate(make_results(VEG)),
            GatePolicy(Suspects({"type": contradiction_count}), {"type"}),
        )
        assert gate.evaluate_candidate(make_results(VEG, range(50)), BALANCED, policy=policy).passed is passed


def test_emerging_class_excuses_neither_a_large_loss_nor_a_suspect():
    counts = {("type", "veg"): 1_000, ("type", "non_veg"): 100}
    for lost, policy in ((100, GatePolicy()), (20, GatePolicy(Suspects({"type": 500})))):
        gate = make_gate(make_results(VEG), counts)
        verdict = gate.evaluate_candidate(make_results(VEG, range(lost)), BALANCED, policy=policy)
        assert (verdict.passed, verdict.forgetting) == (False, lost / 250)


def test_forgetting_of_a_label_with_small_groups_matches_its_refusal():
    groups = [AnchorGroup("type", f"menus-{n}", "veg") for n in range(4)]
    gate = make_gate([result for group in groups for result in make_results(group, size=10)])
    lost = [result._replace(name="Dal") for group in groups for result in make_results(group, range(9), 10)]
    verdict = gate.evaluate_candidate(lost, BALANCED)
    assert ("90.0 points" in verdict.reason, verdict.forgetting) == (True, 0.9)
    assert (verdict.forgotten[0].describe_group(), verdict.forgotten[0].examples[0]) == ("type", "Dal")
