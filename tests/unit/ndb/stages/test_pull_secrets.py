from controller.kube.resources import PODS
from controller.ndb import Settings
from tests.support.ndb.fake_cluster import FakeNdbCluster, ndb_cluster


def test_pods_get_the_clusters_pull_secret_and_each_of_the_initializers_once():
    cluster = FakeNdbCluster(settings=Settings(operator_image_pull_secret="first, own,second"))
    cluster.apply(ndb_cluster(imagePullSecretName="own"))
    cluster.settle()
    pods = [pod.to_dict()["spec"] for pod in cluster.list(PODS)]
    named = {tuple(secret["name"] for secret in pod["imagePullSecrets"]) for pod in pods}
    assert named == {("own", "first", "second")}
