from collections import defaultdict

from tests.benchmarks import page, tables


def verdicts(row, **figures):
    table = tables.targets({row: tables.medians({"figures": figures})})
    return [line[-1] for line in table.lines]


def test_a_target_is_judged_by_medians_and_a_miss_is_shown():
    cpu = {"pods": 10, "ours cpu": 1, "go cpu": 1, "go seconds": [2, 2, 50]}
    assert verdicts("scale", **cpu, **{"ours seconds": [1, 2.5, 90]}) == ["yes", ""]
    assert verdicts("scale", **cpu, **{"ours seconds": [1, 2.6, 4]}) == ["**no**", ""]
    assert verdicts("scale", **cpu, **{"ours seconds": [-0.1]}) == ["unknown", ""]


def test_latency_may_be_twice_the_idle_figure_or_ten_milliseconds_over_it():
    cases = [(0.002, 0.011), (0.002, 0.013), (0.02, 0.039), (0.02, 0.041)]
    judged = [verdicts("latency", keys=10, **{"idle p99": idle, "busy p99": busy}) for idle, busy in cases]
    assert judged == [["yes"], ["**no**"], ["yes"], ["**no**"]]


def test_growth_beyond_ten_times_is_a_miss_and_the_peer_is_not_judged():
    small = {"ours seconds": 2, "ours cpu": 1, "ours memory": 10, "go seconds": 1}
    large = {"large seconds": 20, "large cpu": 10.2, "large memory": 60, "go large seconds": 15}
    lines = tables.tenfold({"scale": {"pods": 10, **small, **large}}).lines
    assert [line[3:] for line in lines] == [
        ("10x", "10x", "yes"),
        ("10.2x", "10x", "**no**"),
        ("6x", "10x", "yes"),
        ("15x", "", ""),
    ]


def test_the_page_has_the_figures_without_the_targets():
    figures = {"pods": 10, "ours cpu": 1, "go cpu": 1, "go seconds": 2, "ours seconds": 4}
    head, _, seconds, _ = page.markdown(tables.targets({"scale": figures})).strip().splitlines()
    assert head == "| Work | kubestage | Compared with | Ratio |"
    assert seconds.endswith("| 4 s | kube-controller-manager: 2 s | 2x |")


def test_a_block_of_the_page_without_new_figures_keeps_its_old_ones():
    text = "<!-- bench:targets -->\nold\n<!-- bench:end -->\n<!-- bench:backup -->\nkept\n<!-- bench:end -->"
    assert page.filled(text, {"targets": "new\n"}) == text.replace("old", "new")


def test_the_fleets_memory_is_judged_by_a_real_fleet_or_by_copies_and_says_which():
    fleet = defaultdict(lambda: 1, large=200)
    for name, memory, label, met in (
        ("tenfold large", 240, "rest:", "yes"),
        ("copies", 241, "copies", "**no**"),
    ):
        lines = tables.targets({"fleet": fleet | {f"{name} memory": memory}}).lines
        (line,) = (each for each in lines if each[0].startswith("2,000"))
        assert label in line[0]
        assert line[-2:] == ("240 MiB", met)


def test_a_scale_outs_limit_compares_the_go_controller_with_itself():
    ours = {"ours seconds": 4, "ours cpu": 2, "ours servers": 6}
    go = {"go seconds": 2, "go cpu": 1, "go servers": 4}
    changed = {"go json seconds": 2.5, "go json servers": 4.4, "go alike seconds": 3, "go alike servers": 4.8}
    lines = tables.targets({"scale": {"pods": 10, **ours, **go, **changed}}).lines
    assert [line[3] for line in lines[2:]] == ["1.5x", "1.25x", "1.1x", "1.5x", "1.2x"]
