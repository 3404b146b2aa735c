"""Installs the chart in a namespace of its own, and removes both afterwards. e2e/run sets the variables."""

import os
import secrets
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress

import pytest

from harness import CHART, INSTALL, REPOSITORY, Cluster, CommandError, run

CRD = "crd/tickstacks.tickstack.io"


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    context = os.environ.get("E2E_CONTEXT")
    if not context:
        pytest.fail("Run these tests with `make e2e`. They never use kubectl's current context.", pytrace=False)
    private = "E2E_PRIVATE" in os.environ
    cluster = Cluster(context, "tickstack" if private else f"tickstack-e2e-{secrets.token_hex(3)}", private)
    if cluster.kubectl("get", CRD, "--ignore-not-found"):
        pytest.fail(f"{context} already has {CRD}, and two operators would fight over the tests.", pytrace=False)

    values = [f"--set=watchNamespaces={{{cluster.namespace}}}"]
    if image := os.environ.get("E2E_IMAGE"):
        repository, tag = image.rsplit(":", 1)
        values += [f"--set-string=image.repository={repository}", f"--set-string=image.tag={tag}"]
    with ExitStack() as cleanup:
        cleanup.callback(remove_unused_crd, cluster)
        cluster.kubectl("create", "namespace", cluster.namespace)
        cleanup.callback(cluster.kubectl, "delete", "namespace", cluster.namespace)
        cluster.kubectl("label", "namespace", cluster.namespace, "pod-security.kubernetes.io/enforce=restricted")
        cleanup.callback(cluster.helm, "uninstall", "tickstack", "--ignore-not-found")
        if private:
            run("env", "--chdir", REPOSITORY, *INSTALL.split(), "--wait")
        else:
            cluster.helm("install", "tickstack", CHART, "--wait", *values)
        yield cluster


def remove_unused_crd(cluster: Cluster) -> None:
    """Helm leaves it behind. Deleting it would also delete any stack that somebody has made meanwhile."""
    if cluster.kubectl("get", CRD, "--ignore-not-found") and not cluster.get("tickstacks", "--all-namespaces")["items"]:
        cluster.kubectl("delete", CRD)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Function) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Adds the cluster's state to a failure, because the cluster is about to go."""
    report = yield
    cluster = item.funcargs.get("cluster")
    if report.failed and isinstance(cluster, Cluster):
        pods = "--selector=app.kubernetes.io/name in (tickstack, tickstack-operator)"
        for command in (["get", "tickstacks,pods", "--output=wide"], ["logs", pods, "--prefix", "--tail=15"]):
            with suppress(CommandError):
                report.sections.append((f"kubectl {command[0]}", cluster.kubectl(*command)))
    return report
