"""The runtime: a controller is a list of stages, each a function of a `SyncContext`."""

from controller.kube import resources
from controller.kube.cluster import connect
from controller.kube.election.elector import Election
from controller.runtime.conditions import holds
from controller.runtime.context import SyncContext
from controller.runtime.definition import Controller, Rule
from controller.runtime.digests import replayable_digest
from controller.runtime.effects.jobs import Job
from controller.runtime.errors import NameTaken, Rewritten
from controller.runtime.explain import Step, Table
from controller.runtime.journal.writer import Journal
from controller.runtime.logs import configure_logs
from controller.runtime.manager.manager import Manager
from controller.runtime.manifests.crd import AGE, Column, Conditions, Scale, custom_resource_definition
from controller.runtime.monitoring import Gauge, Sample
from controller.runtime.ports import Port, PortError, Sensitive, effect, query
from controller.runtime.privacy import Hider, Privacy, PrivateText
from controller.runtime.properties import per_sync, per_write
from controller.runtime.readiness import Readiness
from controller.runtime.results import (
    Continue,
    Done,
    Outcome,
    RequeueAfter,
    Retry,
    StageResult,
    Stop,
    Terminal,
)
from controller.runtime.stages import Stage, independent, result_of
from controller.runtime.watches import Listers, Watch, changed_beyond_status, controller_key, owns, references

__all__ = [
    "AGE",
    "Column",
    "Conditions",
    "Continue",
    "Controller",
    "Done",
    "Election",
    "Gauge",
    "Hider",
    "Job",
    "Journal",
    "Listers",
    "Manager",
    "NameTaken",
    "Outcome",
    "Port",
    "PortError",
    "Privacy",
    "PrivateText",
    "Readiness",
    "RequeueAfter",
    "Retry",
    "Rewritten",
    "Rule",
    "Sample",
    "Scale",
    "Sensitive",
    "Stage",
    "StageResult",
    "Step",
    "Stop",
    "SyncContext",
    "Table",
    "Terminal",
    "Watch",
    "changed_beyond_status",
    "configure_logs",
    "connect",
    "controller_key",
    "custom_resource_definition",
    "effect",
    "holds",
    "independent",
    "owns",
    "per_sync",
    "per_write",
    "query",
    "references",
    "replayable_digest",
    "resources",
    "result_of",
]
