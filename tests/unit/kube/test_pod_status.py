import msgspec
import pytest
from kubernetes.client import models

from controller.kube import pod_status
from controller.kube.pod_status import ContainerStatus, PodStatus


@pytest.mark.parametrize(
    ("view", "model"),
    [
        (PodStatus, models.V1PodStatus),
        (pod_status.PodCondition, models.V1PodCondition),
        (ContainerStatus, models.V1ContainerStatus),
        (pod_status.ContainerState, models.V1ContainerState),
        (pod_status.Waiting, models.V1ContainerStateWaiting),
        (pod_status.Running, models.V1ContainerStateRunning),
        (pod_status.Terminated, models.V1ContainerStateTerminated),
    ],
)
def test_every_field_is_spelt_as_in_the_api(view, model):
    assert set(view.__struct_encode_fields__) <= set(model.attribute_map.values())


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ({"running": {}}, None),
        ({"waiting": {}}, None),
        ({"waiting": {"reason": "PodInitializing"}}, None),
        ({"waiting": {"reason": "ImagePullBackOff"}}, "ImagePullBackOff"),
    ],
)
def test_a_container_that_is_only_starting_is_not_stuck(state, reason):
    stuck = msgspec.convert({"name": "web", "state": state}, ContainerStatus).stuck
    assert (stuck and stuck.reason) == reason


def test_a_missing_condition_differs_from_a_false_one():
    conditions = [{"type": "PodScheduled", "status": "True"}, {"type": "Ready", "status": "Unknown"}]
    status = msgspec.convert({"conditions": conditions}, PodStatus)
    assert [status.holds(type) for type in ("PodScheduled", "Ready", "Initialized")] == [True, False, None]
