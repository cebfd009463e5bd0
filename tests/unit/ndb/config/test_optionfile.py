import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from controller.ndb.config.optionfile import OptionFileError, parse

PROPERTY = settings(max_examples=200, deadline=None, database=None)
CLEAN = "[mysqld]\nmax-connections=300\nskip-log-bin\ninit-connect=\n"


@pytest.mark.parametrize(
    "text",
    [
        "max-connections=300\nskip-log-bin\ninit-connect=",
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "# größer\n; too\n\n" + CLEAN,
        "  [MySQLd ] # ours\n\tmax_connections = '300' # more\nskip_log_bin  \ninit-connect = \"\"\n",
        "[server]\nmax-connections=300\n[client]\nport=1\n[mysqld]\nskip-log-bin\ninit-connect=\n",
    ],
)
def test_spelling_does_not_change_the_meaning(text):
    assert parse(text).normalized == parse(CLEAN).normalized


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("300", "301"),
        CLEAN.replace("init-connect=", "init-connect"),
        CLEAN.replace("[mysqld]", "[mysqld-9.7]"),
        CLEAN + "!include /etc/more.cnf\n",
        "[mysqld]\nskip-log-bin\nmax-connections=300\ninit-connect=\n",
    ],
)
def test_what_mysqld_would_notice_changes_the_meaning(text):
    assert parse(text).normalized != parse(CLEAN).normalized


@pytest.mark.parametrize("text", ["", "# nothing\n", "[mysqld]", "[client]\nport=1"])
def test_a_file_without_server_options_means_nothing(text):
    assert parse(text).normalized == ""


def test_the_mounted_text_keeps_comments_and_gains_only_a_header():
    assert parse("\ufeff# why\r\nport = 1").text == "[mysqld]\n# why\nport = 1\n"
    assert parse(CLEAN).text == CLEAN


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n[mysqld\n", "line 2: the group's name lacks"),
        ("[ mysqld]\n", "would ignore the whole group"),
        ("=hunter2", "line 1: expected 'option'"),
        ("password: hunter2", "line 1: expected 'option'"),
        ("--port=1", "without the leading dashes"),
        ("!inclde hunter2", "expected '!include FILE'"),
        ("a\0=\0", "UTF-8"),
        ("a=" + "é" * 2046, "line 1: longer than"),
    ],
)
def test_a_mistake_gets_its_line_and_cause_but_is_not_repeated(text, cause):
    with pytest.raises(OptionFileError, match=cause) as caught:
        parse(text)
    assert "hunter2" not in str(caught.value)


@seed(5)
@PROPERTY
@given(st.lists(st.sampled_from([*"ab=#;'\"\\ \t\r\n\n[]!é\ufeff", "[mysqld]\n", "\nkey="])).map("".join))
def test_any_text_is_refused_or_mounted_with_its_meaning_intact(text):
    try:
        parsed = parse(text)
    except OptionFileError as error:
        assert str(error).startswith("line ")
    else:
        again = parse(parsed.text)
        assert (again.text, again.normalized) == (parsed.text, parsed.normalized)


@seed(6)
@PROPERTY
@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=30))
def test_any_value_can_be_quoted(value):
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    assert parse(f'key = "{escaped}" # comment').options[0].value == value
