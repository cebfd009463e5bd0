"""The DatadogSLO CustomResourceDefinition."""

from typing import Any

from controller.runtime import Column, custom_resource_definition
from controller.slo.api.spec import DATADOG_SLOS, Spec, Status


def crds() -> list[dict[str, Any]]:
    return [
        custom_resource_definition(
            DATADOG_SLOS,
            description="A service level objective, kept in Datadog as declared here.",
            spec=Spec,
            status=Status,
            short_names=["ddslo"],
            columns=[
                Column("id", ".status.id"),
                Column("sync status", ".status.syncStatus"),
                Column("age", ".metadata.creationTimestamp", "date"),
            ],
        )
    ]
