"""The commands, manifests and links in the README and docs. Those that need a cluster are in e2e/test_manual.py."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

import manual
from manual import PAGES, ROOT
from stack import BINARY, PATIENCE_SECONDS, environment, succeeds

# The pages use the default ports, so each gets a network of its own. Its processes end with it.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
WITH_COMMANDS = sorted({block.page for block in manual.of_kind("sh")})
CERTIFICATE = """
openssl req -x509 -newkey ed25519 -nodes -keyout tls.key -out ca.crt -subj /CN=equities-gateway \
  -addext subjectAltName=DNS:equities-gateway -addext basicConstraints=critical,CA:FALSE
"""


def example_stack():
    """examples/equities.yaml, with no passwords."""
    return manual.manifest_of(manual.Block(ROOT, 0, "", "yaml", "shards: 2"))[0]


def run_isolated(script, folder):
    if sys.platform != "linux" or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("needs Linux namespaces, so as not to reach a stack of your own")
    (folder / "page.sh").write_text(f". {ROOT}/tests/manual.sh\nip link set lo up\n{script}\nstop_stack\n")
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}:/usr/sbin"
    env = environment(TICKSTACK_BIN=str(BINARY), HOME=str(folder), PATH=path)
    options = {"cwd": folder, "env": env, "stdin": subprocess.DEVNULL, "timeout": 4 * PATIENCE_SECONDS}
    done = subprocess.run([*ISOLATED, "bash", "page.sh"], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """What the pages suppose that their reader has."""
    folder = tmp_path_factory.mktemp("reader")
    shutil.copytree(ROOT / "examples", folder / "examples")
    for name, text in {
        "given.yaml": yaml.safe_dump(example_stack()),
        "trade.csv": "time,sym,price,size,stop,cond,ex,side\n2023-12-29T14:30:00,IBM,1.5,10,0,A,N,buy\n",
        "report.q": "count trade\n",
        "tick/sym.q": (ROOT / "examples/sym.q").read_text(),
        "setenv.sh": "export KDBBASEPORT=6000\n",
        "appconfig/process.csv": "host,port,proctype,procname\nlocalhost,{KDBBASEPORT}+2,rdb,rdb1\n",
        "appconfig/nontorqprocess.csv": "host,port,proctype,procname\nlocalhost,7000,legacy,legacy1\n",
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    history = """
        start_stack up -f given.yaml --data old --clock 2023-12-29T15:00:00Z
        tickstack feed --simulate --rows 200; tickstack end-of-day 2023.12.29; tickstack export hdb
        mkdir logs; cp old/shard-0/log/tick2023.12.29 logs
    """
    run_isolated(history, folder)
    return folder


def require_tls(folder):
    subprocess.run(CERTIFICATE, shell=True, cwd=folder, check=True, capture_output=True)
    files = {"tls.crt": (folder / "ca.crt").read_text(), "tls.key": (folder / "tls.key").read_text()}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "stringData": files}
    stack = example_stack()
    stack["spec"]["tls"] = {"secretName": "tls", "allowPlain": True}
    (folder / "given.yaml").write_text(yaml.safe_dump_all([secret, stack]))


@pytest.mark.parametrize("page", WITH_COMMANDS, ids=lambda page: page.name)
def test_a_pages_commands_run_in_order(page, readers_files, tmp_path):
    shutil.copytree(readers_files, tmp_path, dirs_exist_ok=True)
    commands = [block for block in manual.blocks(page) if block.kind == "sh"]
    if any("tcps://" in block.text for block in commands):
        require_tls(tmp_path)
    script, section_with_own_stack = [], None
    for block in commands:
        if block.section != section_with_own_stack:
            if section_with_own_stack is not None:
                script.append("stop_stack")
            starts_one = any("tickstack up" in other.text for other in commands if other.section == block.section)
            section_with_own_stack = block.section if starts_one else None
            script.append("" if starts_one else "need_stack")
        script += [f"echo {block} >&2", re.sub(r"^(tickstack up .*) &$", r"\1", block.text, flags=re.MULTILINE)]
    manual.check_outputs(page, "sh", run_isolated("\n".join(script), tmp_path))


@pytest.mark.parametrize("block", manual.of_kind("sh elsewhere") + manual.of_kind("sh cluster"), ids=str)
def test_a_command_for_another_place_is_sound_shell(block):
    subprocess.run(["bash", "-n"], input=block.text, text=True, check=True)


def test_no_block_escapes_by_a_mistyped_kind():
    kinds = {block.kind for page in PAGES for block in manual.blocks(page)}
    run = {"sh", "sh cluster", "sh elsewhere", "text output", "yaml", "yaml values", "yaml prometheus"}
    assert kinds <= run | {"", "text", "q", "python", "js", "csv", "json"}


@pytest.mark.parametrize("block", manual.of_kind("yaml"), ids=str)
def test_a_manifest_is_valid(block):
    succeeds("check", "-f", "-", stdin=yaml.safe_dump_all(manual.manifest_of(block)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", manual.FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"(`+).*?\1", "", manual.FENCE.sub("", page.read_text()))
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
