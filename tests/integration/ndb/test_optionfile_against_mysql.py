"""Our reading of option files, compared with that of MySQL's own `my_print_defaults`."""

import subprocess

from hypothesis import assume, example, given, seed, settings
from hypothesis import strategies as st

from controller.ndb.config.optionfile import OptionFileError, parse
from controller.sandbox.servers import mysql_prefix

values = st.lists(st.sampled_from([*"ans=#;''\"\"\\\\ \t\r[]é"]), max_size=8).map("".join)
lines = st.one_of(
    st.builds(
        "{}{}{}".format, st.sampled_from(["a", " b_c ", "\td-e"]), st.sampled_from(["=", " = "]), values
    ),
    st.builds(
        "{}{}".format, st.sampled_from(["#", " ;", "bare #", "[mysqld]", "[MYSQLD ]", "[other]"]), values
    ),
    st.sampled_from(["", "bare", "bare\r"]),
)


@seed(8)
@settings(max_examples=100, deadline=None, database=None)
@example(["a=" + "x" * 4091, "b"])
@given(st.lists(lines, min_size=8, max_size=20))
def test_mysql_reads_the_mounted_file_as_we_do(tmp_path_factory, lines):
    try:
        parsed = parse("\n".join(lines))
    except OptionFileError:
        assume(False)
    file = tmp_path_factory.getbasetemp() / "generated.cnf"
    file.write_bytes(parsed.text.encode())
    command = [mysql_prefix() / "bin/my_print_defaults", f"--defaults-file={file}", "mysqld"]
    assert subprocess.check_output(command).decode() == "".join(
        f"--{option.name}\n" if option.value is None else f"--{option.name}={option.value}\n"
        for option in parsed.options
        if option.group.lower() == "mysqld"
    )
