import io
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.kube.yaml_files import Budget
from kubestage.cli.plan.files import ManifestError, parse_documents, read_documents

YAML = """\
# Größe
apiVersion: v1
kind: ConfigMap
metadata: {name: a}
data:
  text: |
    première
    第二
"""
MANIFEST = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "a"},
    "data": {"text": "première\n第二\n"},
}


def parse(content):
    content = content.encode() if isinstance(content, str) else content
    return [document.manifest for document in parse_documents(content, "f", Budget("manifests", 1))]


@pytest.mark.parametrize(
    "source", [YAML, json.dumps(MANIFEST, indent="\t", ensure_ascii=False)], ids=["yaml", "json"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"])
def test_however_a_file_was_saved_it_reads_the_same(source, newline, encoding):
    assert parse(source.replace("\n", newline).encode(encoding)) == [MANIFEST]


@pytest.mark.parametrize(
    "content",
    [
        f"---\n{YAML}---\n# nothing\n---\n{YAML}",
        f"\ufeff{YAML}---\n\ufeff{YAML}",
        json.dumps(MANIFEST) + "\n" + json.dumps(MANIFEST),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [MANIFEST, MANIFEST]}),
    ],
)
def test_several_documents_come_in_each_form_that_kubectl_takes(content):
    assert parse(content) == [MANIFEST, MANIFEST]


def test_scalars_mean_what_they_mean_to_kubectl():
    (manifest,) = parse(
        "apiVersion: v1\nkind: K\nall: [2026-01-02, 12:30, y, off, 1e3, 2.0, 0x10, 010, =, 1.5, 100M]\n1: a"
    )
    assert manifest["all"] == ["2026-01-02", "12:30", True, False, 1000, 2, 16, 8, "=", 1.5, "100M"]
    assert manifest["1"] == "a"


def test_a_folder_gives_its_manifests_by_name_and_standard_input_is_a_dash(tmp_path, monkeypatch):
    (tmp_path / "inner").mkdir()
    for name in ("b.yml", "a.json", "inner/c.yaml", "README.md"):
        (tmp_path / name).write_text(json.dumps({**MANIFEST, "file": name}))
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps({**MANIFEST, "file": "-"}).encode()))
    )
    assert [document.manifest["file"] for document in read_documents([str(tmp_path), "-"])] == [
        "a.json",
        "b.yml",
        "-",
    ]
    assert len(read_documents([str(tmp_path)], recursive=True)) == 3


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            "kind: Secret\nstringData:\n\tpassword: hunter2",
            "line 3 is not valid YAML or JSON.*indent with spaces",
        ),
        ('kind: Secret\npassword: "hunter2', "line 2 is not valid YAML"),
        ("kind: Secret\npassword: hunter2", "document 1 has no apiVersion"),
        (f"{YAML}---\nhunter2", "document 2 is not a Kubernetes object"),
        ("a: 1\nb: hunter2 é".encode("cp1252"), "line 2 is not UTF-8"),
        (b"PK\x03\x04hunter2", "control characters"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a: !!binary /2h1bnRlcjI=", "JSON has no form"),
        ("a: &a [*a]", "nested too deeply"),
        (BOMB, "aliases of f expand too far"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause_and_never_quoted(content, cause):
    with pytest.raises(ManifestError, match=cause) as refusal:
        parse(content)
    assert "hunter2" not in refusal.value.message


HEAD = "apiVersion: v1\nkind: ConfigMap\n"


def with_aliases(anchored, count):
    return f"{HEAD}a: &a {anchored}\nb: [{'*a,' * count}]\n"


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (with_aliases("x" * 40_000, 3000), "32 MiB"),
        (with_aliases("é" * 10_000, 2000), "32 MiB"),
        ("---\n".join([with_aliases("x" * 10_000, 1000)] * 4), "32 MiB"),
        ("---\n".join([with_aliases([0] * 500, 500)] * 400), "1,000,000 values"),
    ],
    ids=["one long text", "bytes and not letters", "text in several documents", "values in many documents"],
)
def test_aliases_count_in_full_over_all_documents(tmp_path, content, limit):
    (tmp_path / "f").write_text(content, encoding="utf-8")
    with pytest.raises(ManifestError, match=f"expand too far: the limit for manifests is {limit} in all"):
        read_documents([str(tmp_path / "f")])


def test_the_limit_counts_files_folders_and_standard_input_together(tmp_path, monkeypatch):
    content = with_aliases("x" * 12_000, 1000)
    (folder := tmp_path / "folder").mkdir()
    for path in (tmp_path / "a.yaml", folder / "b.yaml"):
        path.write_text(content)
    sources = [str(tmp_path / "a.yaml"), str(folder)]
    assert len(read_documents(sources)) == 2
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    with pytest.raises(ManifestError, match=r"aliases of standard input .* 32 MiB in all"):
        read_documents([*sources, "-"])
    with pytest.raises(ManifestError, match=r"/dev/zero is too large: .* 32 MiB in all"):
        read_documents([*sources, "/dev/zero"])


def test_a_missing_or_empty_source_is_an_error_and_not_an_empty_plan(tmp_path):
    with pytest.raises(ManifestError, match=r"cannot read .*absent: No such file"):
        read_documents([str(tmp_path / "absent")])
    with pytest.raises(ManifestError, match="no manifest found"):
        read_documents([str(tmp_path)])


@given(
    st.lists(
        st.sampled_from(
            [*"{}[]:,-&*!|>#'\"\n\t 0.e_", "kind: K\n", "apiVersion: v\n", "<<", "!!int ", "\\ud800"]
        )
    )
)
def test_any_text_gives_manifests_or_a_refusal(parts):
    try:
        manifests = parse("".join(parts))
    except ManifestError as error:
        assert error.message.startswith("f")
    else:
        assert json.loads(json.dumps(manifests)) == manifests


@pytest.mark.parametrize("password", ["*hunter2", "!hunter2", "!hunter2!x", "!!int hunter2", "{{ hunter2 }}"])
def test_a_password_that_yaml_takes_for_syntax_is_not_repeated(password):
    with pytest.raises(ManifestError, match="is not valid YAML") as refusal:
        parse(f"kind: Secret\npassword: {password}")
    assert "hunter2" not in refusal.value.message
