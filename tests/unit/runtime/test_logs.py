import io
import json
import logging
import sys
import threading

import pytest
from loguru import logger

from controller.runtime import Stop, configure_logs
from controller.testing import FakeCluster
from tests.support.runtime.widgets import widget, widgets


@pytest.fixture
def logs(monkeypatch):
    monkeypatch.setattr(threading, "excepthook", threading.excepthook)
    monkeypatch.setattr(logging.root, "handlers", [])
    stream = io.StringIO()

    def configure(*arguments):
        configure_logs(*arguments, stream=stream)
        return stream

    yield configure
    logging.captureWarnings(False)
    logger.remove()
    logger.add(lambda line: sys.stderr.write(line), diagnose=False)


def test_a_json_line_carries_its_context(logs):
    stream = logs("info", "json")
    with logger.contextualize(controller="ndb", key="shop/db", stage="readiness"):
        logger.debug("not shown")
        logger.warning("waits for {}", "{pods} <b>\nand more")
    line = json.loads(stream.getvalue())
    assert line.pop("time").endswith("Z")
    assert line == {
        "level": "warning",
        "message": "waits for {pods} <b>\nand more",
        "controller": "ndb",
        "key": "shop/db",
        "stage": "readiness",
    }


def test_users_text_cannot_forge_a_line_or_steer_the_terminal(logs):
    stream = logs("debug", "text")
    logger.bind(key="shop/db").info("{}", "é\nERROR \x1b[2J")
    assert stream.getvalue().partition(" ")[2] == "INFO    é\\nERROR \\x1b[2J | key=shop/db\n"


@pytest.mark.parametrize("format", ["text", "json"])
@pytest.mark.parametrize("invisible", ["\u202e", "\u2066", "\u200b", "\u061c", "\ufeff", "\U000e0041"])
def test_users_text_cannot_hide_or_reorder_letters(logs, format, invisible):
    stream = logs("info", format)
    logger.bind(key=invisible).info("a{}b", invisible)
    assert stream.getvalue().isascii() and "a\\" in stream.getvalue()


@pytest.mark.parametrize("format", ["text", "json"])
def test_a_dying_thread_is_logged_without_its_variables(logs, format):
    stream = logs("info", format)
    password = "hunter2"
    thread = threading.Thread(target=lambda: password + 1, name="worker 3")
    thread.start()
    thread.join()
    assert "'worker 3' has died" in stream.getvalue()
    assert "TypeError" in stream.getvalue()
    assert "hunter2" not in stream.getvalue()


def test_a_librarys_warning_keeps_the_format(logs):
    stream = logs("info", "json")
    logging.getLogger("urllib3").warning("odd %s", "header")
    assert json.loads(stream.getvalue())["message"] == "urllib3: odd header"


def test_each_line_of_a_sync_names_it_and_no_other_line_does(logs):
    def speak(ctx):
        ctx.concurrently([lambda: logger.info("from a stage")])
        return Stop("Waiting")

    stream = logs("info", "json")
    cluster = FakeCluster(widgets(speak), [widget()])
    cluster.sync("a")
    cluster.sync("a")
    logger.info("afterwards")

    first, outcome, second, last = map(json.loads, stream.getvalue().splitlines())
    for line in (first, outcome, second):
        assert (line["controller"], line["key"], line["stage"]) == ("widget", "default/a", "speak")
    assert first["sync"] == outcome["sync"] != second["sync"]
    assert last.keys() == {"time", "level", "message"}
