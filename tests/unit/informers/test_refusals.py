import json

import pytest

from informers.errors import error_from


def told(*causes):
    text = ", ".join(f"{field}: {message}" for field, message in causes)
    details = {"causes": [{"field": field, "message": message} for field, message in causes]}
    status = {"code": 422, "message": f'Pod "web" is invalid: [{text}]', "details": details}
    return str(error_from(json.dumps(status).encode())).removeprefix('Pod "web" is invalid: ')


@pytest.mark.parametrize(
    "value",
    [
        '"KEY=hunter2"',
        r'"a\": \\\"hunter2, Invalid value: ]"',
        '{"name":"KEY","value":"}hunter2"}',
        '["--password","hunter2"]',
        '[{"a":["hunter2"]}]',
        '[]string{"hunter2"}',
        '[]core.EnvVar{core.EnvVar{Name:"KEY", Value:"hunter2", ValueFrom:(*core.EnvVarSource)(nil)}}',
        'map[string]interface {}{"key":"hunter2"}',
        '&core.Probe{Command:[]string{"hunter2"}}',
    ],
)
@pytest.mark.parametrize("cause", ["Invalid value", "Unsupported value", "Duplicate value", "Not found"])
def test_a_value_goes_and_each_field_and_cause_stays(cause, value):
    assert told(("spec.a", f"{cause}: {value}: must be short"), ("spec.b", f"{cause}: {value}")) == (
        f"[spec.a: {cause}: (hidden): must be short, spec.b: {cause}: (hidden)]"
    )


def test_a_value_goes_from_the_path_and_the_explanation_too():
    assert "pw" not in told(("data[K=pw]", 'Invalid value: "K=pw": must be of type date: "K=pw"'))
    assert "hunter2" not in told(
        ("spec.a", "Invalid value: \"K=hunter2\": cannot parse 'K=hunter2' as a port")
    )


def test_the_diff_of_a_refused_pod_update_goes():
    message = 'Forbidden: pod updates may not change fields\n-  Value: "hunter2",\n+  Value: "x",'
    assert told(("spec", message)) == "[spec: Forbidden: pod updates may not change fields]"


def test_a_variable_that_names_a_list_entry_goes():
    message = '.containers[name="app"].env[name="KEY=hunter2"].valu: field not declared in schema'
    error = error_from(json.dumps({"code": 500, "message": message}).encode())
    assert str(error) == '.containers[name="app"].env[name=(hidden)].valu: field not declared in schema'


@pytest.mark.parametrize(
    "message",
    ["Invalid value: 70000: must be a port", 'Invalid value: "object": a rule failed', "Required value"],
)
def test_what_can_hold_no_secret_stays(message):
    assert told(("spec.a", message)) == f"[spec.a: {message}]"
