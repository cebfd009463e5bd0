from tests.soak.usage import Usage, leaks


def test_warming_up_and_a_passing_peak_are_no_leak():
    samples = [Usage(60, 30, 20)] * 5 + [Usage(90, 50, 30)] * 14 + [Usage(200, 80, 90)]
    assert leaks(samples) == []


def test_steady_growth_of_any_figure_is_a_leak():
    assert leaks([Usage(90 + round, 50, 30) for round in range(20)]) == ["mib"]
    assert leaks([Usage(90, 50 + round, 30 + round) for round in range(20)]) == ["threads", "descriptors"]
