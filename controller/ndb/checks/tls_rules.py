"""What a spec must not have when its cluster uses TLS, or when it does not."""

import re
from collections.abc import Iterator
from contextlib import suppress

from controller.ndb.api.spec import Spec
from controller.ndb.config import optionfile
from controller.ndb.plan.stored import Plan

TURN_OFF = "set spec.tls.enabled to false"

_VERSION = re.compile(r"v?([0-9]{1,9}(?:\.[0-9]{1,9})*)(?:[-_].*)?")
_DNS_NAME = re.compile(r"(?=.{1,253}\Z)(\*\.)?([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?(\.(?!\Z)|\Z))+")
_CERTIFICATE_OPTIONS = ("ssl-cert", "ssl-key", "ssl-ca")


def version_of(image: str) -> tuple[int, ...]:
    """The version in an image's tag. Empty if the tag is missing or is no version, such as `latest`."""
    tag = image.partition("@")[0].rpartition("/")[2].partition(":")[2]
    match = _VERSION.fullmatch(tag)
    return tuple(map(int, match[1].split("."))) if match else ()


def is_too_old(image: str) -> bool:
    """Whether the tag names a release of NDB before 8.3. The tag `8` stands for the newest 8.x."""
    version = version_of(image)
    return (7,) <= version < (8, 3) and version != (8,)


def malformed(spec: Spec) -> Iterator[str]:
    for name in spec.mysql_node.tls.dns_names:
        if not _DNS_NAME.fullmatch(name):
            yield f"spec.mysqlNode.tls.dnsNames: {name[:80]!r} is not a DNS name in lower case"


def refusals(plan: Plan, before: Plan | None, *, has_data: bool) -> list[str]:
    """Why `plan` may not follow the one `before`. A cluster that `has_data` from an earlier life is not new."""
    found = []
    if plan.tls.certificate and is_too_old(plan.spec.image):
        when = ", and change the image once that is rolled out" if before and before.tls.certificate else ""
        found.append(
            f"spec.image: TLS between the nodes needs NDB 8.3 or later; to do without, {TURN_OFF}{when}"
        )
    # A cluster that is older than the field has never been asked, and keeps the choice that it had.
    is_asked = plan.spec.tls.enabled is not None
    if is_asked and _is_exposed(plan) and not (_is_exposed(before) if before else has_data):
        later = ", and add it once the condition TLSRequired is true" if before else ""
        found.append(
            "spec.managementNode.enableLoadBalancer: without TLS, whoever reaches the load balancer could stop the "
            f"cluster or read every row; remove it, or set spec.tls.enabled to true{later}"
        )
    return found + (list(my_cnf_problems(plan.spec)) if plan.tls.sql else [])


def _is_exposed(plan: Plan) -> bool:
    is_closed = all(tls.mode == "required" for tls in (plan.tls, *plan.earlier_tls))
    return plan.spec.management_node.enable_load_balancer and not is_closed


def my_cnf_problems(spec: Spec) -> Iterator[str]:
    """The options that do not go with a SQL certificate of the operator's."""
    way_out = f"to keep the option, {TURN_OFF} and leave out spec.mysqlNode.tls"
    with suppress(optionfile.OptionFileError):  # The checks of myCnf report it.
        for setting in optionfile.parse(spec.mysql_node.my_cnf).settings:
            path = f"spec.mysqlNode.myCnf: {setting.name}"
            if setting.name in _CERTIFICATE_OPTIONS:
                yield (
                    f"{path} is set by the operator; remove it and name your own certificate in "
                    f"spec.mysqlNode.tls.secretName, or, {way_out}"
                )
            elif _turns_tls_off(setting):
                yield f"{path} would turn off TLS, without which the operator does not log in; remove it, or, {way_out}"


def _turns_tls_off(setting: optionfile.Setting) -> bool:
    if setting.name == "tls-version":
        return not setting.value
    return setting.name == "skip-ssl" or (setting.name == "ssl" and setting.is_off)
