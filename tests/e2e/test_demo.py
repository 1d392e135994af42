import re

from harness.commands import run_command


def test_demo_completes_without_writing_to_configured_deployment(embedded):
    output = run_command(embedded, "demo", "--exit", "--port", 0).stdout
    scores = [
        tuple(map(int, pair)) for pair in re.findall(r"(\d+)/72 of the first four and (\d+)/18", output)
    ]
    (initial_baseline, korean_baseline), *later_scores = scores
    assert (korean_baseline, len(later_scores)) == (0, 3)
    assert all(initial >= initial_baseline - 3 and korean >= 14 for initial, korean in later_scores)
    assert re.search(r"Drift: .*demo-korean", output)
    assert re.search(r"[1-9]\d novel or low-confidence dishes", output)
    assert re.findall(r"Quarantined (\d+) examples from (.*?):", output) == [("792", "'demo-poison'")]
    assert "360 examples are learned" in output
    assert not embedded.settings.home.exists()
