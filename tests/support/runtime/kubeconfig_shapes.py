"""Kubeconfigs as tools write them and people save them, sorted by who accepts them.

A shape is a function of a `Site`. What it returns, if anything, is saved as ~/.kube/config.
"""

import base64
import json
import socket
import textwrap

import yaml
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat

from tests.support.runtime.kubeconfig_site import SECRET, V1, V1BETA1, b64, certify
from tests.support.runtime.wire_server import WireServer, answer

EXPIRY = "2999-01-01T00:00:00Z"
BASIC = {"username": "ada", "password": SECRET}
DAMAGED_PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


def changed(site, user=None, **fields):
    return yaml.safe_dump(site.document(user) | fields)


def without(site, *fields):
    return yaml.safe_dump({key: value for key, value in site.document().items() if key not in fields})


def with_token(site, text):
    """The default kubeconfig with `text`, as typed, after `token:`."""
    return site.config().replace(f" {SECRET}", text)


def trusting(site, pem, url=None):
    return site.config(server=url or site.url, certificate_authority_data=b64(pem))


def authority_file(site, path):
    return site.config(certificate_authority_data=None, certificate_authority=path)


def plain(site, user=None):
    return site.config(user, server=site.serve(), certificate_authority_data=None)


def server_for(site, host="127.0.0.1", issuer=None, **options):
    return site.serve(certify("server", issuer or site.ca, host=host, **options))


def flags(site, text, **chosen):
    site.flags |= chosen
    return text


def overridden(site, text, **fields):
    site.overrides |= fields
    return text


def jwt(expires):
    parts = ({"alg": "none"}, {"exp": expires}, SECRET)
    return ".".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts
    )


def oidc(site, expires):
    issuer = site.enter_context(WireServer())
    reply = {"token_endpoint": f"{issuer.url}/token", "access_token": "a", "id_token": jwt(2**33)}
    issuer.default = answer(200, reply, Content_Type="application/json")
    config = {
        "idp-issuer-url": issuer.url,
        "client-id": "c",
        "id-token": jwt(expires),
        "refresh-token": SECRET,
    }
    return {"auth-provider": {"name": "oidc", "config": config}}


def k3s(site):
    authority = certify("k3s-client-ca", site.ca, authority=True)
    admin = certify("system:admin", authority)
    return site.config(site.embedded(admin.pem + authority.pem, admin.key), name="default")


def kubeadm(site):
    admin = certify("kubernetes-admin", site.ca, key=rsa.generate_private_key(65537, 2048))
    return site.config(site.embedded(admin.pem, admin.key), name="kubernetes-admin@kubernetes")


def minikube(site):
    user = {
        "client-certificate": site.file(".minikube/profiles/minikube/client.crt", site.ada.pem),
        "client-key": site.file(".minikube/profiles/minikube/client.key", site.ada.key),
    }
    info = {"last-update": "Mon, 01 Jan 2024 10:00:00 CET", "provider": "minikube.sigs.k8s.io"}
    return site.config(
        user,
        namespace="default",
        certificate_authority_data=None,
        certificate_authority=site.file(".minikube/ca.crt", site.ca.pem),
        extensions=[{"name": "cluster_info", "extension": info}],
    )


def eks(site):
    user = site.plugin(
        "aws",
        args=["--region", "eu-west-1", "eks", "get-token", "--cluster-name", "shop", "--output", "json"],
        env=[{"name": "PROFILE", "value": "production"}],
        status={"expirationTimestamp": EXPIRY, "token": f"k8s-aws-v1.{SECRET}"},
    )
    return site.config(user, name="arn:aws:eks:eu-west-1:000000000000:cluster/shop")


def teleport(site):
    status = {"clientCertificateData": site.ada.pem, "clientKeyData": site.ada.key}
    user = site.plugin("tsh", args=["kube", "credentials"], env=None, provideClusterInfo=False, status=status)
    user["exec"]["command"] = str(site.home / "bin/tsh")
    name = "kube-teleport-proxy-alpn.teleport.test"
    extensions = [{"name": "teleport.kube.name", "extension": "shop"}]
    return site.config(user, server=server_for(site, name), tls_server_name=name, extensions=extensions)


def rancher(site):
    wrapped = "\\\n      ".join(textwrap.wrap(b64(site.ca.pem), 62))
    return f"""\
apiVersion: v1
kind: Config
clusters:
- name: "shop"
  cluster:
    server: "{site.url}/k8s/clusters/c-m-4x7"
    certificate-authority-data: "{wrapped}"

users:
- name: "shop"
  user:
    token: "kubeconfig-user-x7k:{SECRET}"

contexts:
- name: "shop"
  context:
    user: "shop"
    cluster: "shop"

current-context: "shop"
"""


def anchors(site):
    return f"""\
shared: &trust {{certificate-authority-data: {b64(site.ca.pem)}}}
current-context: &name one
clusters: [{{name: *name, cluster: {{<<: *trust, server: "{site.url}"}}}}]
contexts: [{{name: *name, context: {{cluster: *name, user: *name}}}}]
users: [{{name: *name, user: {{token: {SECRET}}}}}]
"""


def relative_paths(site):
    site.file(".kube/zertifikät dir/ca.crt", site.ca.pem.replace("\n", "\r\n"))
    site.file("both.pem", site.ada.key + site.ada.pem)
    user = {"client-certificate": "../both.pem", "client-key": "./absent/../../both.pem"}
    return site.config(user, certificate_authority_data=None, certificate_authority="zertifikät dir/ca.crt")


def symbolic_link(site):
    site.file(".kube/ca.crt", site.ca.pem)
    (site.home / ".kube/config").symlink_to(site.file("dotfiles/config", authority_file(site, "ca.crt")))


def split_over_files(site):
    site.file("part 2/token", SECRET)
    user = {"users": site.document({"tokenFile": "token"})["users"]}
    site.split("current-context: one", without(site, "users", "current-context"), yaml.safe_dump(user), "")
    site.environ["KUBECONFIG"] = f":{site.home}/absent:{site.environ['KUBECONFIG']}:"


def intermediate(site, sent):
    company = certify("company", authority=True)
    cluster = certify("cluster", company, authority=True)
    url = site.serve(certify("server", cluster, host="127.0.0.1"), *([cluster] if sent else []))
    return company, cluster, url


def intermediate_authority(site):
    _, cluster, url = intermediate(site, sent=False)
    return trusting(site, cluster.pem, url)


def root_authority(site, sent=True):
    company, _, url = intermediate(site, sent)
    return trusting(site, company.pem, url)


def pinned(site, issuer):
    own = certify("server", issuer, host="127.0.0.1")
    return trusting(site, own.pem, site.serve(own))


def own_authority(site, **options):
    authority = certify("old", authority=True, **options)
    return trusting(site, authority.pem, server_for(site, issuer=authority, identifiers=False))


def system_authority(site):
    site.environ["SSL_CERT_FILE"] = site.file("system.pem", site.ca.pem)
    return site.config(certificate_authority_data=None)


def ed25519_key(site):
    ada = certify("ada", site.ca, key=ed25519.Ed25519PrivateKey.generate())
    return site.config(site.embedded(ada.pem, ada.key_as(PrivateFormat.PKCS8)))


def relative_plugin(site):
    user = site.plugin()
    user["exec"]["command"] = "../bin/login"
    return site.config(user)


def printing(site, text, **fields):
    return site.config(site.plugin(prints=text, **fields))


def reply(version=V1BETA1):
    return {"apiVersion": version, "kind": "ExecCredential", "status": {"token": SECRET}}


def named_server(site, proxy, variable=None):
    """A server under a name that does not resolve, so that only the proxy leads to it."""
    if variable:
        site.environ[variable] = proxy
    return site.config(
        server="https://api.invalid", tls_server_name="127.0.0.1", proxy_url=None if variable else proxy
    )


def closed_proxy(site):
    reserved = site.enter_context(socket.socket())
    reserved.bind(("127.0.0.1", 0))
    return f"socks5://ada:{SECRET}@127.0.0.1:{reserved.getsockname()[1]}"


def binary_tag(site):
    return site.config(certificate_authority_data=b64(site.ca.pem).encode())


def twice(site, kind):
    return changed(site, **{kind: site.document()[kind] * 2})


ACCEPTED = {
    # As tools write them.
    "kind": lambda s: s.config(s.embedded(), name="kind-kind"),
    "k3s": k3s,
    "kubeadm": kubeadm,
    "minikube": minikube,
    "EKS": eks,
    "GKE": lambda s: s.config(
        s.plugin("gke-gcloud-auth-plugin", installHint="Install it\nso", provideClusterInfo=True),
        name="gke_shop_europe-west1_one",
    ),
    "AKS with local accounts": lambda s: s.config({**s.embedded(), "token": SECRET}),
    "AKS with kubelogin": lambda s: s.config(
        s.plugin("kubelogin", args=["get-token", "--login", "devicecode"], env=None, script="echo CODE >&2")
    ),
    "OpenShift": lambda s: s.config(
        {"token": f"sha256~{SECRET}"}, name="shop/api-crc-testing:6443/kube:admin", namespace="shop"
    ),
    "Rancher": rancher,
    "Teleport": teleport,
    "kubectl proxy": lambda s: plain(s, {}),
    "kubectl proxy without its user": lambda s: plain(s).partition("users:")[0],
    "kubectl proxy without a scheme": lambda s: plain(s, {}).replace("http://", ""),
    "Python's yaml.dump of bytes": binary_tag,
    "Python 2's yaml.dump": lambda s: with_token(s, f" !!python/unicode '{SECRET}'"),
    # As editors and shells save them.
    "CRLF": lambda s: s.config().replace("\n", "\r\n"),
    "CR": lambda s: s.config().replace("\n", "\r"),
    "Notepad's UTF-8": lambda s: s.config(name="büro").replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell's UTF-16": lambda s: s.config(name="büro").replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": lambda s: f"\ufeff{s.config()}".encode("utf-16-be"),
    "JSON": lambda s: json.dumps(s.document()),
    "JSON with tabs": lambda s: json.dumps(s.document(), indent="\t"),
    "JSON with tabs and a comment": lambda s: "# mine\n" + json.dumps(s.document(), indent="\t"),
    "JSON with a trailing comma": lambda s: json.dumps(s.document())[:-1] + ",}",
    "JSON in UTF-16": lambda s: json.dumps(s.document(), indent=4).encode("utf-16"),
    "tabs around a value": lambda s: with_token(s, f"\t{SECRET}\t# mine"),
    "blanks at the ends of lines": lambda s: s.config().replace("\n", " \t\n"),
    "indented as a whole": lambda s: textwrap.indent(s.config(), "    "),
    "a directive and markers": lambda s: f"%YAML 1.1\n---\n{s.config()}...\n",
    "a second document": lambda s: f"{s.config()}---\n{s.config({'token': 'other'})}",
    "a broken second document": lambda s: f"{s.config()}---\nusers: [",
    "two files joined with cat": lambda s: s.config({"token": "other"}, name="two") + s.config(),
    "anchors and a merge": anchors,
    "base64 in lines": lambda s: s.config(
        certificate_authority_data=base64.encodebytes(s.ca.pem.encode()).decode()
    ),
    "a name that looks like a date": lambda s: s.config(name="NAME").replace("NAME", "2024-01-02"),
    "no apiVersion and kind": lambda s: without(s, "apiVersion", "kind"),
    "unknown fields": lambda s: s.config({"token": SECRET, "note": [1]}, colour="red") + "owner: ada\n",
    "null and empty fields": lambda s: s.config(
        {"token": SECRET, "exec": None, "as-groups": None, "as-user-extra": None, "client-key": "", "as": ""},
        proxy_url="",
        tls_server_name="",
        insecure_skip_tls_verify=False,
    ),
    "a blank and a nameless entry": lambda s: changed(
        s, users=[None, *s.document()["users"]], contexts=[{"context": {}}, *s.document()["contexts"]]
    ),
    "another context that is broken": lambda s: changed(
        s, contexts=[{"name": "old", "context": {"cluster": "gone"}}, *s.document()["contexts"]]
    ),
    # Finding and merging.
    "relative paths": relative_paths,
    "a symbolic link": symbolic_link,
    "split over files": split_over_files,
    "the first file wins": lambda s: s.split(
        s.config(namespace="first"), s.config({"as": "x"}, namespace="second")
    ),
    "--context": lambda s: flags(
        s, s.split(s.config(), s.config(name="two", namespace="two")), context="two"
    ),
    "--kubeconfig": lambda s: flags(s, "[", kubeconfig=s.file("my files/a:b", s.config())),
    "--master": lambda s: flags(s, s.config(server=s.serve()), master=s.url),
    "--master with an empty file": lambda s: flags(s, "", master=s.serve()),
    "--master without the cluster": lambda s: flags(
        s, "current-context: one\ncontexts: [{name: one, context: {cluster: gone}}]", master=s.serve()
    ),
    "--user": lambda s: overridden(s, s.split(s.config(), s.config({"token": "b"}, name="two")), user="two"),
    "--cluster": lambda s: overridden(
        s, s.split(s.config(server=s.serve()), s.config(name="two")), cluster="two"
    ),
    "--cluster and --user without a context": lambda s: overridden(
        s, without(s, "current-context", "contexts"), cluster="one", user="one"
    ),
    "--token": lambda s: overridden(s, s.config(), token="other"),
    "--token and a plugin": lambda s: overridden(s, s.config(s.plugin()), token="other"),
    "--username": lambda s: overridden(s, s.config({}), **BASIC),
    "--as": lambda s: overridden(s, s.config(), as_user="bob", as_uid="7", as_groups=("a", "b")),
    "--as over the file's": lambda s: overridden(
        s, s.user(token=SECRET, as_="eve", as_groups=["c"]), as_user="bob"
    ),
    "--as-group over the file's": lambda s: overridden(
        s, s.user(token=SECRET, as_="eve", as_groups=["c"]), as_groups=("a",)
    ),
    "--client-certificate": lambda s: overridden(
        s, s.config({}), client_certificate=s.file("c", s.ada.pem), client_key=s.file("k", s.ada.key)
    ),
    "--certificate-authority": lambda s: overridden(
        s,
        s.config(certificate_authority_data=b64(certify("other", authority=True).pem)),
        certificate_authority=s.file("ca", s.ca.pem),
    ),
    "--insecure-skip-tls-verify": lambda s: overridden(
        s, s.config(server=s.serve(certify("stranger"))), insecure_skip_tls_verify=True
    ),
    "--tls-server-name": lambda s: overridden(
        s, s.config(server=s.serve(certify("server", s.ca, host="api.test"))), tls_server_name="api.test"
    ),
    "flags without a file": lambda s: overridden(
        s, flags(s, None, master=s.url), token=SECRET, certificate_authority=s.file("ca", s.ca.pem)
    ),
    # The server and its certificate.
    "a final slash": lambda s: s.config(server=f"{s.url}/prefix/"),
    "a query in the address": lambda s: s.config(server=f"{s.url}/prefix?a=b#c"),
    "a scheme in capitals": lambda s: s.config(server=s.url.upper()),
    "a password in the address": lambda s: s.config(server=s.url.replace("//", f"//ada:{SECRET}@")),
    "an intermediate authority": intermediate_authority,
    "the root above an intermediate": root_authority,
    "the server's own certificate": lambda s: pinned(s, s.ca),
    "a self-signed server": lambda s: pinned(s, None),
    "an authority without key identifiers": lambda s: own_authority(s, identifiers=False),
    "two authorities of one name": lambda s: trusting(
        s, certify("kubernetes", authority=True).pem + s.ca.pem
    ),
    "an authority beside its expired self": lambda s: trusting(
        s, certify("kubernetes", authority=True, key=s.ca.private, days=-1).pem + s.ca.pem
    ),
    "a bundle with text and damage": lambda s: trusting(s, f"# Büro\n{DAMAGED_PEM}{s.ada.key}{s.ca.pem}end"),
    "the system's authorities": system_authority,
    "insecure-skip-tls-verify": lambda s: s.config(
        certificate_authority_data=None, insecure_skip_tls_verify=True
    ),
    "disable-compression": lambda s: s.config(disable_compression=True),
    "an HTTP proxy": lambda s: named_server(s, s.proxy("http", f"ada:{SECRET}%40@")),
    "a SOCKS proxy": lambda s: named_server(s, s.proxy("socks5")),
    "a SOCKS proxy with a password": lambda s: s.config(proxy_url=s.proxy("socks5", f"ada:{SECRET}@")),
    "HTTPS_PROXY": lambda s: named_server(s, s.proxy("http"), "HTTPS_PROXY"),
    "HTTPS_PROXY with SOCKS": lambda s: named_server(s, s.proxy("socks5h"), "HTTPS_PROXY"),
    # The user.
    "a token file": lambda s: s.user(tokenFile=s.file("token", f"{SECRET}\r\n")),
    "a token beside a token file": lambda s: s.user(token="other", tokenFile=s.file("token", SECRET)),
    "a token beside a missing token file": lambda s: s.user(token=SECRET, tokenFile="absent"),
    "a token beside an empty token file": lambda s: s.user(token=SECRET, tokenFile=s.file("token", "")),
    "a password": lambda s: s.user(username="jörg", password=f"{SECRET}:€"),
    "a username alone": lambda s: s.user(username="ada"),
    "a key without a certificate": lambda s: s.user(token=SECRET, client_key="absent"),
    "a certificate file with an embedded key": lambda s: s.user(
        client_certificate=s.file("ada.crt", f"Bag Attributes\n{s.ada.pem}"), client_key_data=b64(s.ada.key)
    ),
    "an Ed25519 key": ed25519_key,
    "impersonation": lambda s: s.user(
        token=SECRET, as_="jörg", as_uid="7", as_groups=["a", "b"], as_user_extra={"acme.io/Team": ["x", "z"]}
    ),
    "an oidc token": lambda s: s.config(oidc(s, expires=2**33)),
    # Plugins.
    "a v1 plugin": lambda s: s.config(s.plugin(version=V1, interactiveMode="Never")),
    "a plugin beside the file": relative_plugin,
    "a plugin with its own PATH": lambda s: s.config(s.plugin(env=[{"name": "PATH", "value": "/absent"}])),
    "a plugin with blank args": lambda s: s.config(
        s.plugin(args=["", None, "a b"], env=[{"name": "PROFILE", "value": None}])
    ),
    "a plugin that is told of the cluster": lambda s: s.config(
        s.plugin(provideClusterInfo=True),
        tls_server_name="127.0.0.1",
        disable_compression=True,
        insecure_skip_tls_verify=False,
        extensions=[{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a", "b": None}}],
    ),
    "a plugin that prints YAML": lambda s: printing(s, yaml.safe_dump(reply())),
    "a plugin that prints as PowerShell does": lambda s: printing(
        s, f"\ufeff{json.dumps(reply(), indent=4)}\r\n"
    ),
    "a plugin's expiry in nanoseconds": lambda s: s.config(
        s.plugin(status={"token": SECRET, "expirationTimestamp": "2999-01-01T00:00:00.123456789+02:00"})
    ),
    "a plugin and impersonation": lambda s: s.config({**s.plugin(), "as": "ada"}),
    "a certificate beside a failing plugin": lambda s: s.config(s.embedded() | s.plugin(script="exit 1")),
    "a token beside a failing plugin": lambda s: s.config({"token": SECRET} | s.plugin(script="exit 1")),
    "a password beside a failing plugin": lambda s: s.config(BASIC | s.plugin(script="exit 1")),
}

#: Each with what our message must say.
REFUSED = {
    "a missing --user": (lambda s: overridden(s, s.config(), user="two"), "has no user 'two'"),
    "a missing --cluster": (lambda s: overridden(s, s.config(), cluster="two"), "has no cluster 'two'"),
    "--as-group alone": (lambda s: overridden(s, s.config(), as_groups=("a",)), "names no user"),
    "an empty file": (lambda s: "", "no current context"),
    "no current context": (lambda s: without(s, "current-context"), "no current context.*it has: 'one'"),
    "an unknown context": (lambda s: flags(s, s.config(), context="two"), "no context 'two'"),
    "a missing cluster": (lambda s: without(s, "clusters"), "names the cluster 'one', which is missing"),
    "a missing user": (lambda s: without(s, "users"), "names the user 'one', which is missing"),
    "no server": (lambda s: s.config(server=None), "has no server"),
    "a missing file": (lambda s: flags(s, s.config(), kubeconfig=f"{s.home}/absent"), "No such file"),
    "a folder": (lambda s: flags(s, s.config(), kubeconfig=str(s.home)), "Is a directory"),
    "one broken file of two": (lambda s: s.split(s.config(), "users: ["), "part 1/config, line 2"),
    "indented with tabs": (lambda s: s.config().replace("\n  ", "\n\t"), "indent with spaces"),
    "Windows-1252": (lambda s: s.config(name="büro").encode("cp1252"), "save it as UTF-8"),
    "a terminal's colours": (lambda s: f"\x1b[0m{s.config()}", "control characters"),
    "still in base64": (lambda s: b64(s.config()), "not a kubeconfig"),
    "another kind": (lambda s: changed(s, kind="Secret"), r"not a kubeconfig.*\$.kind"),
    "another version": (lambda s: changed(s, apiVersion="v2"), r"not a kubeconfig.*\$.apiVersion"),
    "users as a mapping": (lambda s: changed(s, users={"one": {"token": SECRET}}), r"\$.users"),
    "a user twice": (lambda s: twice(s, "users"), "the user 'one' more than once"),
    "a cluster twice": (lambda s: twice(s, "clusters"), "the cluster 'one' more than once"),
    "a token that is a number": (lambda s: with_token(s, " 0123"), r"got `int` - at `\$.token`"),
    "a token that is an alias": (lambda s: with_token(s, f" *{SECRET}"), "quote a value"),
    "a token with a line break": (lambda s: s.user(token=f"{SECRET}\nx"), "characters that no token"),
    "a quoted boolean": (lambda s: s.config(insecure_skip_tls_verify="true"), "insecure-skip-tls-verify"),
    "a bad address": (lambda s: s.config(server=f"https://ada:{SECRET}@127.0.0.1:x"), "valid host and port"),
    "a SOCKS4 proxy": (lambda s: s.config(proxy_url=s.proxy("socks4", f"a:{SECRET}@")), "proxy's address"),
    "a SOCKS proxy that is down": (lambda s: s.config(proxy_url=closed_proxy(s)), "SOCKS5 proxy.*refused"),
    "another authority": (lambda s: trusting(s, certify("kubernetes", authority=True).pem), "not trusted"),
    "no authority": (lambda s: s.config(certificate_authority_data=None), "not trusted"),
    "a missing intermediate": (lambda s: root_authority(s, sent=False), "not trusted"),
    "a sibling's certificate": (
        lambda s: trusting(s, certify("server", s.ca, host="127.0.0.1").pem),
        "not trusted",
    ),
    "an issuer that is no authority": (
        lambda s: trusting(s, s.ada.pem, server_for(s, issuer=s.ada)),
        "not trusted",
    ),
    "an expired authority": (lambda s: own_authority(s, days=-1), "expired"),
    "an expired server": (lambda s: s.config(server=server_for(s, days=-1)), "expired"),
    "another host's certificate": (lambda s: s.config(server=server_for(s, "api.test")), "mismatch"),
    "an authority that is not PEM": (lambda s: trusting(s, DAMAGED_PEM), "not a PEM certificate"),
    "an authority in DER": (
        lambda s: authority_file(s, s.file("ca.cer", s.ca.x509.public_bytes(Encoding.DER))),
        "not a PEM certificate",
    ),
    "an authority that is not base64": (
        lambda s: s.config(certificate_authority_data=s.ca.pem),
        "not base64",
    ),
    "a missing authority file": (
        lambda s: authority_file(s, "absent"),
        "certificate-authority file.*No such",
    ),
    "an authority given twice": (
        lambda s: s.config(certificate_authority=s.file("ca.crt", s.ca.pem)),
        "both certificate-authority and certificate-authority-data",
    ),
    "an authority and no verifying": (lambda s: s.config(insecure_skip_tls_verify=True), "remove one"),
    "kubectl config view without --raw": (
        lambda s: s.config(certificate_authority_data="DATA+OMITTED"),
        "--raw",
    ),
    "a certificate without a key": (
        lambda s: s.user(client_certificate_data=b64(s.ada.pem)),
        "no client-key",
    ),
    "another certificate's key": (lambda s: s.config(s.embedded(key=s.ca.key)), "KEY_VALUES_MISMATCH"),
    "a key that is not PEM": (lambda s: s.config(s.embedded(key=SECRET)), "not PEM"),
    "a key with a passphrase": (
        lambda s: s.config(s.embedded(key=s.ada.key_as(PrivateFormat.PKCS8, BestAvailableEncryption(b"x")))),
        "passphrase",
    ),
    "a key in place of its path": (
        lambda s: s.user(client_certificate_data=b64(s.ada.pem), client_key=b64(s.ada.key)),
        "cannot read the client-key file",
    ),
    "a token in place of its path": (lambda s: s.user(tokenFile=SECRET), "cannot read the tokenFile"),
    "a token and a password": (lambda s: s.user(token=SECRET, **BASIC), "both a token and a username"),
    "groups without a user": (lambda s: s.user(token=SECRET, as_groups=["a"]), "names no user"),
    "the gcp provider": (lambda s: s.user(auth_provider={"name": "gcp"}), "'gcp'.*gke-gcloud-auth-plugin"),
    "the azure provider": (lambda s: s.user(auth_provider={"name": "azure"}), "'azure'.*kubelogin"),
    "a provider and a plugin": (lambda s: s.config(oidc(s, 2**33) | s.plugin()), "both an auth-provider and"),
    "a plugin that is not installed": (
        lambda s: s.user(exec={"apiVersion": V1BETA1, "command": "absent", "installHint": "Get it"}),
        "plugin absent: No such file.*Get it",
    ),
    "a plugin without a version": (lambda s: s.user(exec={"command": "login"}), "apiVersion"),
    "a plugin that fails": (
        lambda s: s.config(s.plugin(script=f"echo {SECRET} >&2; exit 3")),
        "exited with 3",
    ),
    "a plugin that needs a terminal": (
        lambda s: s.config(s.plugin(interactiveMode="Always")),
        "needs a terminal",
    ),
    "an unknown interactiveMode": (lambda s: s.config(s.plugin(interactiveMode="never")), "interactiveMode"),
    "a plugin's number as an argument": (lambda s: s.config(s.plugin(args=[8000])), r"exec.args\[0\]"),
    "a plugin that prints nothing": (lambda s: printing(s, ""), "did not print an ExecCredential"),
    "a plugin that prints a bare token": (lambda s: printing(s, SECRET), "did not print an ExecCredential"),
    "a plugin of another version": (lambda s: printing(s, json.dumps(reply(V1))), "answered in"),
    "a plugin without a credential": (lambda s: s.config(s.plugin(status={})), "neither a token nor"),
    "a plugin's expiry without a zone": (
        lambda s: s.config(s.plugin(status={"token": SECRET, "expirationTimestamp": "2999-01-01T00:00:00"})),
        "expirationTimestamp",
    ),
}

#: What only kubectl accepts, with what our message must say. docs/install.md lists these.
UNSUPPORTED = {
    "an HTTPS proxy": (
        lambda s: s.config(proxy_url=s.proxy("https")),
        "TLS to the proxy itself is not supported",
    ),
    "an expired oidc token": (lambda s: s.config(oidc(s, expires=1)), "oidc id-token .* not supported"),
    "an RSA key of 1024 bits": (
        lambda s: own_authority(s, key=rsa.generate_private_key(65537, 1024)),
        "key too weak",
    ),
}

#: What only we accept, since its meaning is clear. Each with the token that we send.
TOLERATED = {
    "no credentials, where kubectl asks for a password": (lambda s: s.config({}), None),
    "a token that ends in a line break": (lambda s: s.user(token=f"{SECRET}\n"), SECRET),
    "an authority with a byte order mark": (lambda s: trusting(s, f"\ufeff{s.ca.pem}"), SECRET),
    "a v1 plugin without interactiveMode": (lambda s: printing(s, json.dumps(reply(V1)), version=V1), SECRET),
}
