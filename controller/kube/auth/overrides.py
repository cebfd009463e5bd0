"""kubectl's flags that replace parts of a kubeconfig's context."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from controller.kube.auth.kubeconfig_files import ClusterEntry, Context, UserEntry


@dataclass(frozen=True, repr=False)
class Overrides:
    """An empty field leaves the kubeconfig's value. `cluster` and `user` name other entries of it."""

    cluster: str = ""
    user: str = ""
    certificate_authority: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    client_certificate: str = ""
    client_key: str = ""
    token: str = ""
    username: str = ""
    password: str = ""
    as_user: str = ""
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()

    def applied_to(self, context: Context) -> Context:
        cluster, user = context.cluster, context.user
        if fields := self._cluster_fields():
            cluster = msgspec.structs.replace(cluster or ClusterEntry(), **fields)
        # A user that the context names and the files lack stays missing, so that it is reported.
        if (fields := self._user_fields()) and (user or not context.user_name):
            user = msgspec.structs.replace(user or UserEntry(), **fields)
        return replace(context, cluster=cluster, user=user)

    def _cluster_fields(self) -> dict[str, Any]:
        fields = self._given("tls_server_name")
        if self.certificate_authority or self.insecure_skip_tls_verify:
            # Either flag replaces all that the kubeconfig says about trust.
            fields |= {
                "certificate_authority": _absolute(self.certificate_authority),
                "certificate_authority_data": "",
                "insecure_skip_tls_verify": self.insecure_skip_tls_verify,
            }
        return fields

    def _user_fields(self) -> dict[str, Any]:
        fields = self._given("token", "username", "password", "as_user", "as_uid", "as_groups")
        if self.token:
            fields["token_file"] = ""
        for name, path in self._given("client_certificate", "client_key").items():
            fields |= {name: _absolute(path), f"{name}_data": ""}
        return fields

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name))}


NO_OVERRIDES = Overrides()


def _absolute(path: str) -> str:
    return path and str(Path(path).absolute())
