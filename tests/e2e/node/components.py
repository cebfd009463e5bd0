"""Configuration files and command lines of the node's components."""

import json
import shlex

from tests.e2e.node.credentials import write_credentials

NODE_NAME = "node"
NODE_IP = "10.250.0.1"
POD_RANGE = "10.244.0.0/24"
SERVICE_RANGE = "10.96.0.0/16"
PAUSE_IMAGE = "localhost/pause:1"
CONTAINERD_SOCKET = "/run/containerd/containerd.sock"

CONTAINERD = """\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_apparmor = true
# Asking for a lower OOM score takes CAP_SYS_RESOURCE, which a CI machine may lack.
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "overlayfs"
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "{config}/cni"
"""

COREFILE = """\
.:53 {{
    bind {address}
    template ANY ANY {{
        rcode NXDOMAIN
    }}
}}
cluster.local:53 in-addr.arpa:53 {{
    bind {address}
    errors
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {config}/kubeconfig node
        ttl 1
    }}
}}
"""

NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "bridge": "pods",
            "isGateway": True,
            "isDefaultGateway": True,
            "hairpinMode": True,
            "ipam": {"type": "host-local", "ranges": [[{"subnet": POD_RANGE}]]},
        }
    ],
}

# Only pods use service accounts here, so this records what the operator asks for.
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


def write_configuration(config, tools):
    (config / "cni").mkdir(parents=True)
    write_credentials(config, [NODE_IP, "10.96.0.1"], ["kubernetes.default.svc"])
    boot = {"TOOLS": tools, "NODE_NAME": NODE_NAME, "NODE_IP": NODE_IP, "SERVICE_RANGE": SERVICE_RANGE}
    files = {
        "boot.env": "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in boot.items()),
        "containerd.toml": CONTAINERD.format(pause=PAUSE_IMAGE, config=config),
        "Corefile": COREFILE.format(address=NODE_IP, config=config),
        "cni/pods.conflist": json.dumps(NETWORK),
        "audit-policy.json": json.dumps(AUDIT_POLICY),
        "kubelet.json": json.dumps(_kubelet(config)),
        "kubeconfig": json.dumps(_kubeconfig(config)),
    }
    for name, text in files.items():
        (config / name).write_text(text)
    (config / "kubeconfig").chmod(0o600)


def storage_and_api(config):
    """What starts first: none of it needs the API server.

    As in the sandbox, a flag of etcd or the API server either says where something is, or has its reason.
    """
    return {
        "containerd": [f"--config={config}/containerd.toml"],
        "etcd": ["--data-dir=/var/lib/etcd"],
        "kube-apiserver": [
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={NODE_IP}",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            # By default, the operator would have all rights, and not only the chart's.
            "--authorization-mode=RBAC",
            f"--audit-policy-file={config}/audit-policy.json",
            f"--audit-log-path={config.parent}/logs/audit.json",
            # As on OpenShift: an owner reference that blocks deletion takes rights on the owner's finalizers.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            f"--client-ca-file={config}/ca.crt",
            f"--tls-cert-file={config}/server.crt",
            f"--tls-private-key-file={config}/server.key",
            # It does not start without an issuer and its keys.
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={config}/accounts.key",
            f"--service-account-signing-key-file={config}/accounts.key",
            f"--kubelet-client-certificate={config}/admin.crt",
            f"--kubelet-client-key={config}/admin.key",
            "--kubelet-preferred-address-types=InternalIP",
        ],
    }


def api_clients(config):
    kubeconfig = f"--kubeconfig={config}/kubeconfig"
    alone = [kubeconfig, "--leader-elect=false", "--secure-port=0"]
    return {
        "kube-controller-manager": [
            *alone,
            f"--root-ca-file={config}/ca.crt",
            f"--service-account-private-key-file={config}/accounts.key",
            "--kube-api-qps=200",
        ],
        "kube-scheduler": alone,
        "kubelet": [
            kubeconfig,
            f"--config={config}/kubelet.json",
            f"--node-ip={NODE_IP}",
            f"--hostname-override={NODE_NAME}",
        ],
        "kube-proxy": [
            kubeconfig,
            "--proxy-mode=nftables",
            f"--cluster-cidr={POD_RANGE}",
            f"--hostname-override={NODE_NAME}",
            "--oom-score-adj=0",
            # Zero leaves connection tracking, which is host-wide, as it is.
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
        ],
        "coredns": ["-conf", f"{config}/Corefile"],
    }


def _kubelet(config):
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
        "cgroupDriver": "cgroupfs",
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "resolvConf": "",
        "clusterDNS": [NODE_IP],
        "clusterDomain": "cluster.local",
        "makeIPTablesUtilChains": False,
        "authentication": {"x509": {"clientCAFile": f"{config}/ca.crt"}},
        # A full disk must neither evict pods nor delete images, which could not be pulled again.
        "evictionHard": {"memory.available": "100Mi"},
        "imageGCHighThresholdPercent": 100,
    }


def _kubeconfig(config):
    cluster = {"server": f"https://{NODE_IP}:6443", "certificate-authority": f"{config}/ca.crt"}
    user = {"client-certificate": f"{config}/admin.crt", "client-key": f"{config}/admin.key"}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "node", "cluster": cluster}],
        "users": [{"name": "admin", "user": user}],
        "contexts": [{"name": "node", "context": {"cluster": "node", "user": "admin"}}],
        "current-context": "node",
    }
