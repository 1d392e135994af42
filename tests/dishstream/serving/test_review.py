from dishstream.events.inputs import Dish
from dishstream.serving.review import MAX_PENDING_CANDIDATES, ReviewCandidate, ReviewSampler


class FakeClock:
    now = 0.0

    def __call__(self):
        return self.now


def make_candidates(count):
    return [ReviewCandidate(n / count, "unsure", Dish("Mystery", id=str(n)), b"{}", ()) for n in range(count)]


def get_ids(candidates):
    return [int(candidate.record.id) for candidate in candidates]


def test_candidates_are_popped_by_priority_at_bounded_rate():
    clock = FakeClock()
    sampler = ReviewSampler(3, clock)
    sampler.add_candidates(make_candidates(10))
    assert get_ids(sampler.pop_candidates()) == [9, 8, 7]
    assert sampler.pop_candidates() == []
    clock.now += 20
    assert get_ids(sampler.pop_candidates()) == [6]
    clock.now += 3_600
    assert get_ids(sampler.pop_candidates()) == [5, 4, 3]


def test_queue_retains_top_candidates_and_omits_discarded():
    sampler = ReviewSampler(10_000, FakeClock())
    sampler.add_candidates(make_candidates(1_000))
    sampler.discard_candidate("999")
    assert get_ids(sampler.pop_candidates()) == list(range(998, 999 - MAX_PENDING_CANDIDATES, -1))


def test_zero_rate_pops_no_candidates():
    sampler = ReviewSampler(0, FakeClock())
    sampler.add_candidates(make_candidates(3))
    assert sampler.pop_candidates() == []


def test_priority_threshold_holds_until_queue_is_half_empty():
    clock = FakeClock()
    sampler = ReviewSampler(MAX_PENDING_CANDIDATES // 4, clock)
    sampler.add_candidates(make_candidates(1_000))
    sampler.pop_candidates()
    assert sampler.priority_threshold == 1 - MAX_PENDING_CANDIDATES / 1_000
    clock.now += 60
    sampler.pop_candidates()
    assert sampler.priority_threshold < 0
