from controller.runtime import Stop
from controller.testing import FakeCluster
from kubestage.cli import terminal
from kubestage.cli.status.render import details
from kubestage.cli.status.summary import summarize
from tests.support.runtime.widgets import WIDGETS, widget, widgets

FORGED = "bad\nNo changes.\r\u2028\x85"


def test_line_breaks_in_a_cell_or_a_text_are_quoted_or_escaped(capsys):
    terminal.show(terminal.table([[FORGED]]), terminal.text(FORGED))
    assert capsys.readouterr().out.splitlines() == ["bad", r"> No changes.\r\u2028\x85"] * 2


def test_the_further_lines_of_a_stored_message_are_quoted(capsys):
    def check(ctx):
        return Stop("Odd", "bad\n✓ forged stage")

    cluster = FakeCluster(widgets(check), [widget()])
    cluster.sync("a")
    summary = summarize(cluster.controllers[0], cluster.get(WIDGETS, "a"))
    terminal.show(*details(summary, cluster.clock.now()))
    assert capsys.readouterr().out.splitlines()[-1].strip() == "> ✓ forged stage"
